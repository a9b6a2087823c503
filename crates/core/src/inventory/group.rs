use std::rc::Rc;

use foldhash::HashMap;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{Info, Memo, Node};
use crate::hostlist::Folder;

/// Which equal nodes share a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fold {
    /// All of them, wherever they are.
    #[default]
    Global,
    /// Neighbours only, which keeps the order of nodes.
    Adjacent,
    None,
}

/// Nodes for which a view prints the same.
#[derive(Debug)]
pub struct Group {
    pub nodes: String,
    pub count: usize,
    /// What the view prints from the description.
    pub text: Rc<str>,
    /// What it prints from the gauges.
    pub gauge: Option<u32>,
}

/// Groups nodes by the very text that `render` gives, so nothing can be printed and not compared.
///
/// `render` gives `None` to leave a node out. A group is split once its hostlist nears `max_bytes`.
pub fn group<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    fold: Fold,
    max_bytes: usize,
    render: impl Fn(&Info) -> Option<String>,
    gauge: impl Fn(&Node) -> Option<u32>,
) -> Vec<Group> {
    let mut texts: HashMap<Rc<str>, usize> = HashMap::default();
    let mut rendered = Memo::default();
    let mut open = HashMap::default();
    let mut groups: Vec<(Folder, Rc<str>, Option<u32>)> = Vec::new();
    let mut previous = None;
    for node in nodes {
        let rendering = rendered.get(&node.info, |info| {
            let next = texts.len();
            let entry = texts.entry(render(info)?.into());
            Some((entry.key().clone(), *entry.or_insert(next)))
        });
        let Some((text, number)) = rendering else {
            continue;
        };
        let key = (*number, gauge(node));
        let known = match (fold, previous) {
            (Fold::None, _) => None,
            (_, Some((last, index))) if last == key => Some(index),
            (Fold::Global, _) => open.get(&key).copied(),
            (Fold::Adjacent, _) => None,
        };
        let has_room = |index: &usize| groups[*index].0.bytes() + node.name.len() + 1 < max_bytes;
        let index = known.filter(has_room).unwrap_or(groups.len());
        if index == groups.len() {
            groups.push((Folder::default(), text.clone(), key.1));
            open.insert(key, index);
        }
        groups[index].0.push(&node.name);
        previous = Some((key, index));
    }
    let finish = |(names, text, gauge): (Folder, _, _)| Group {
        count: names.count(),
        nodes: names.finish(),
        text,
        gauge,
    };
    groups.into_iter().map(finish).collect()
}

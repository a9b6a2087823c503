use std::path::Path;

use anyhow::{Result, anyhow};
use config::{Config, ConfigError, Environment, File, FileFormat};
use wikigate_host::files::{expand_home, read_text};

use super::Settings;

const SYSTEM_FILE: &str = "/etc/wikigate/wikigate.toml";

impl Settings {
    /// Reads the file, or the system's if there is one, and then the environment.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let system_file = Some(Path::new(SYSTEM_FILE)).filter(|path| path.exists());
        let file = file.map(expand_home);
        let text = file
            .as_deref()
            .or(system_file)
            .map(read_text)
            .transpose()?
            .unwrap_or_default();

        Config::builder()
            .add_source(File::from_str(&text, FileFormat::Toml))
            .add_source(environment())
            .build()
            .and_then(Config::try_deserialize)
            .map(Self::with_home_expanded)
            .map_err(|error| explain(&error))
    }

    fn with_home_expanded(mut self) -> Self {
        let optional = [
            &mut self.state_dir,
            &mut self.tls_cert,
            &mut self.tls_key,
            &mut self.token_file,
            &mut self.ca_file,
            &mut self.wiki_key_file,
            &mut self.wiki_conf,
            &mut self.slurm_conf,
            &mut self.slurm_bin,
            &mut self.topology,
        ];
        let clusters = self.clusters.values_mut();
        let of_clusters = clusters.flat_map(|other| [&mut other.token_file, &mut other.ca_file]);

        for path in optional
            .into_iter()
            .chain(of_clusters)
            .flatten()
            .chain(&mut self.import)
        {
            *path = expand_home(path);
        }
        self
    }
}

/// The `WIKIGATE_*` variables that are settings.
fn environment() -> Environment {
    // Other programs' variables need not be UTF-8.
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| name != "WIKIGATE_CONFIG" && !name.starts_with("WIKIGATE_AGENT_"))
        .filter(|(name, _)| !name.starts_with("WIKIGATE_JOB_"));

    Environment::with_prefix("WIKIGATE")
        .ignore_empty(true)
        .source(Some(variables.collect()))
}

fn explain(error: &ConfigError) -> anyhow::Error {
    let text = error.to_string();
    if let Some((unknown, _all_settings)) = text.split_once(", expected one of `state_dir`") {
        let unknown = unknown.replacen("field", "setting", 1);
        return anyhow!("{unknown} in the settings file or a WIKIGATE_ variable");
    }

    // A syntax error quotes the line, which may hold a secret.
    let is_quotation = |line: &str| line.contains(" |");
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !line.is_empty() && !is_quotation(line))
        .collect();
    anyhow!("bad settings: {}", lines.join(": "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_explains_every_setting() {
        // serde's refusal of an unknown name is the one list of the known ones.
        let refusal = serde_json::from_str::<Settings>(r#"{"unknown": 0}"#)
            .err()
            .unwrap()
            .to_string();
        let (_, known) = refusal.split_once("expected one of").unwrap();
        let names: Vec<_> = known.split('`').skip(1).step_by(2).collect();
        assert!(names.contains(&"state_dir") && names.contains(&"topology"));

        let manual = include_str!("../../docs/settings.md");
        for name in names {
            let is_listed = ["`", "."]
                .iter()
                .any(|end| manual.contains(&format!("`{name}{end}")));
            assert!(is_listed, "docs/settings.md lacks {name}");
        }
    }
}

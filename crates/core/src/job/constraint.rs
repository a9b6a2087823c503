/// A job's `--constraint`, as the user wrote it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Constraint(pub String);

const OPERATORS: [char; 7] = ['&', ',', '|', '(', ')', '[', ']'];

impl Constraint {
    /// The features, if each node needs all of them.
    pub fn all_of(&self) -> Option<Vec<&str>> {
        (!self.0.contains(['|', '*'])).then(|| self.features())
    }

    /// The features, if each node needs any one of them.
    pub fn any_of(&self) -> Option<Vec<&str>> {
        (!self.0.contains(['&', ',', '*'])).then(|| self.features())
    }

    fn features(&self) -> Vec<&str> {
        self.0
            .split(OPERATORS)
            .filter(|feature| !feature.is_empty())
            .collect()
    }

    /// Whether a node with these features can be one of the job's. Like Slurm, it reads from left to right.
    ///
    /// A count such as `gpu*2` is a rule about all the job's nodes together, so it bars none of them.
    pub fn admits(&self, features: &[String]) -> bool {
        let mut outer = Vec::new();
        let (mut value, mut either) = (true, false);
        let join = |left: bool, either: bool, right: bool| {
            if either { left || right } else { left && right }
        };
        for piece in self.0.split_inclusive(OPERATORS) {
            let feature = piece.trim_end_matches(OPERATORS);
            if !feature.is_empty() {
                value = join(value, either, features.iter().any(|known| known == feature));
            }
            match piece.chars().next_back() {
                Some('(' | '[') => outer.push((
                    std::mem::replace(&mut value, true),
                    std::mem::take(&mut either),
                )),
                Some(')' | ']') => {
                    value = outer
                        .pop()
                        .map_or(value, |(left, either)| join(left, either, value))
                }
                operator => either = operator == Some('|'),
            }
        }
        value || self.0.contains('*')
    }
}

//! A job script, and the `#SBATCH` lines at its top.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;

use super::options::BatchOptions;

#[derive(Debug)]
pub(super) struct Script {
    pub text: String,
    /// The words of its `#SBATCH` lines, in order.
    pub options: Vec<String>,
}

#[derive(Parser)]
#[command(
    no_binary_name = true,
    args_override_self = true,
    disable_help_flag = true
)]
struct Line {
    #[command(flatten)]
    options: BatchOptions,
}

impl Script {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let text = text_of(bytes)?;
        ensure!(
            text.starts_with("#!"),
            "its first line must name an interpreter, as in #!/bin/sh"
        );

        let mut options = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.trim();
            // As with sbatch, the options end at the first command.
            if !line.is_empty() && !line.starts_with('#') {
                break;
            }
            options.extend(options_on(line).with_context(|| format!("line {number}"))?);
        }
        Ok(Self { text, options })
    }
}

/// Takes off what an editor on Windows adds, which no interpreter would accept.
fn text_of(bytes: &[u8]) -> Result<String> {
    ensure!(
        !bytes.contains(&0),
        "it is a binary or is saved as UTF-16: save it as UTF-8, or use --wrap"
    );
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()]
            .split(|&byte| byte == b'\n')
            .count();
        anyhow!("line {line} is not UTF-8: save the script as UTF-8")
    })?;

    let text = text.trim_start_matches('\u{feff}');
    let first_line = text.split('\n').next().unwrap_or_default();
    if first_line.ends_with('\r') {
        return Ok(text.replace("\r\n", "\n"));
    }
    ensure!(
        !first_line.contains('\r'),
        "its lines end in CR alone: save it with LF"
    );
    Ok(text.to_owned())
}

fn options_on(line: &str) -> Result<Vec<String>> {
    if line.starts_with("#PBS") {
        bail!("#PBS options are not read: write this one as #SBATCH");
    }
    let Some(rest) = line.strip_prefix("#SBATCH") else {
        return Ok(Vec::new());
    };

    let words = shlex::split(rest).context("a quote is not closed")?;
    match Line::try_parse_from(&words) {
        Ok(_) => Ok(words),
        Err(error) => {
            let message = error.to_string();
            let first_line = message.lines().next().unwrap_or_default();
            bail!("{}", first_line.trim_start_matches("error: "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(script: &[u8]) -> String {
        format!("{:#}", Script::read(script).unwrap_err())
    }

    #[test]
    fn options_are_read_up_to_the_first_command() {
        let text = "#!/bin/sh\n\n# A note\n#SBATCH -n4 -J 'two words' # why\n##SBATCH -N9\ntrue\n#SBATCH -c2\n";

        assert_eq!(
            Script::read(text.as_bytes()).unwrap().options,
            ["-n4", "-J", "two words"]
        );
    }

    #[test]
    fn a_script_saved_on_windows_reads_as_a_clean_one() {
        let script = Script::read(b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -n4\r\ntrue\r\n").unwrap();

        assert_eq!(script.text, "#!/bin/sh\n#SBATCH -n4\ntrue\n");
    }

    #[test]
    fn what_cannot_be_followed_is_refused_by_name_and_line() {
        assert_eq!(
            refusal(b"#!/bin/sh\n#SBATCH --array=1-9\n"),
            "line 2: unexpected argument '--array' found"
        );
        assert!(refusal(b"#!/bin/sh\n#SBATCH -t soon\n").contains("'soon' for '--time"));
        assert!(refusal(b"#!/bin/sh\n#PBS -l nodes=2\n").starts_with("line 2: #PBS"));
        assert!(refusal(b"#!/bin/sh\n# caf\xe9\n").starts_with("line 2 is not UTF-8"));
        assert!(refusal(b"\xff\xfe#\0!\0").contains("UTF-16"));
        assert!(refusal(b"hostname\n").contains("#!/bin/sh"));
    }
}

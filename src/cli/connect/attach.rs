//! The first line that a window sends to the daemon: which server it wants.

use super::{identity, name};
use crate::base::settings::{ServerSpec, Sharing};
use crate::cli::control;
use serde_json::{Value, json};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

#[derive(Clone, PartialEq)]
pub(super) struct Request {
    pub name: String,
    /// The program, then its arguments. Never empty.
    pub command: Vec<OsString>,
    pub cwd: PathBuf,
    /// Device and inode, which tell a folder from a deleted one of the same path.
    pub cwd_id: [u64; 2],
    pub env: Vec<(OsString, OsString)>,
    /// Patterns for variables that may differ, beyond the built-in ones.
    pub ignore_env: Vec<String>,
    pub isolated: bool,
    pub serial: bool,
}

/// The arguments of `Engine::attach`.
pub(crate) struct Attach {
    pub spec: ServerSpec,
    pub identity: [u8; 32],
    pub isolated: bool,
}

pub(crate) fn decode_attach(line: &[u8]) -> Result<Attach, String> {
    let request = Request::decode(line).ok_or("the attach request is malformed")?;
    Ok(Attach { spec: request.spec(), identity: identity::digest(&request), isolated: request.isolated })
}

impl Request {
    pub fn spec(&self) -> ServerSpec {
        let mut spec = ServerSpec::new(&self.name, &self.command[0]);
        spec.prefixed = false;
        spec.args = self.command[1..].to_vec();
        spec.cwd = Some(self.cwd.clone());
        spec.inherit_env = false;
        spec.env = self.env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))).collect();
        spec.sharing = if self.serial { Sharing::Serial } else { Sharing::Shared };
        spec
    }

    pub fn encode(&self) -> String {
        let request = json!({
            "v": control::VERSION,
            "command": "attach",
            "name": self.name,
            "argv": self.command.iter().map(|word| encode_word(word)).collect::<Value>(),
            "cwd": encode_word(self.cwd.as_ref()),
            "cwdId": self.cwd_id,
            "env": self.env.iter().map(|(name, value)| json!([encode_word(name), encode_word(value)])).collect::<Value>(),
            "ignoreEnv": self.ignore_env,
            "isolated": self.isolated,
            "serial": self.serial,
        });
        format!("{request}\n")
    }

    fn decode(line: &[u8]) -> Option<Self> {
        let request: Value = serde_json::from_slice(line).ok()?;
        let list = |key: &str| request[key].as_array().map(|list| list.iter());
        let variable = |pair: &Value| Some((decode_word(&pair[0])?, decode_word(&pair[1])?));
        let decoded = Request {
            name: name::parse(request["name"].as_str()?).ok()?,
            command: list("argv")?.map(decode_word).collect::<Option<_>>()?,
            cwd: decode_word(&request["cwd"])?.into(),
            cwd_id: [request["cwdId"][0].as_u64()?, request["cwdId"][1].as_u64()?],
            env: list("env")?.map(variable).collect::<Option<_>>()?,
            ignore_env: list("ignoreEnv")?.map(|name| name.as_str().map(String::from)).collect::<Option<_>>()?,
            isolated: request["isolated"].as_bool()?,
            serial: request["serial"].as_bool()?,
        };
        (!decoded.command.is_empty() && decoded.cwd.is_absolute()).then_some(decoded)
    }
}

/// A string, or the list of its bytes where it is not UTF-8.
fn encode_word(word: &OsStr) -> Value {
    word.to_str().map_or_else(|| word.as_bytes().into(), Value::from)
}

fn decode_word(word: &Value) -> Option<OsString> {
    let byte = |byte: &Value| u8::try_from(byte.as_u64()?).ok();
    let bytes: Vec<u8> = match word {
        Value::String(text) => text.as_bytes().into(),
        other => other.as_array()?.iter().map(byte).collect::<Option<_>>()?,
    };
    (!bytes.contains(&0)).then(|| OsString::from_vec(bytes))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn request() -> Request {
        Request {
            name: "notes".into(),
            command: vec!["notes".into(), "a b".into()],
            cwd: "/work".into(),
            cwd_id: [1, 2],
            env: vec![("KEY".into(), "one".into()), ("LANG".into(), "C".into())],
            ignore_env: Vec::new(),
            isolated: false,
            serial: false,
        }
    }

    #[test]
    fn words_that_are_not_utf8_arrive_unchanged() {
        let odd = OsString::from_vec(b"caf\xe9\n\"".into());
        let mut sent = request();
        sent.command.push(odd.clone());
        sent.cwd.push(&odd);
        sent.env.push((odd.clone(), odd));
        let line = sent.encode();
        assert_eq!(line.matches('\n').count(), 1);
        assert!(Request::decode(line.as_bytes()) == Some(sent));
    }

    #[test]
    fn a_request_that_no_window_would_send_is_refused() {
        let good: Value = serde_json::from_str(&request().encode()).unwrap();
        let changes = [
            ("argv", json!([])),
            ("argv", json!(["a\0"])),
            ("argv", json!([[256]])),
            ("cwd", json!("relative")),
            ("env", json!([["NAME"]])),
            ("name", json!("\x1b[2J")),
            ("isolated", Value::Null),
        ];
        for (key, value) in changes {
            let mut bad = good.clone();
            bad[key] = value;
            assert!(decode_attach(bad.to_string().as_bytes()).is_err(), "{bad}");
        }
        assert!(decode_attach(b"[]").is_err());
    }
}

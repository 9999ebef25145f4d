//! `adopt` on real files. The layouts of entries are tested beside the code.

use crate::*;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

const FILE: &str = r#"{"mcpServers": {"notes": {"command": "notes", "env": {"KEY": "hunter2"}}}} // mine"#;

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

fn backups(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(sandbox.path("state/mcploop/backups")).into_iter().flatten();
    files.map(|file| file.unwrap().path()).collect()
}

#[test]
fn it_finds_the_clients_files_and_writes_only_when_told() {
    let sandbox = Sandbox::new();
    let names = ["home/.cursor/mcp.json", "config/Claude/claude_desktop_config.json", ".mcp.json"];
    let paths = names.map(|name| sandbox.write(name, FILE));
    sandbox.write("config/Code/User/mcp.json", "");

    let (code, stdout, _) = sandbox.run(&["adopt"]);
    assert_eq!(code, Some(0));
    assert!(paths.iter().all(|path| stdout.contains(path) && read(path) == FILE), "{stdout}");
    assert_eq!(stdout.lines().filter(|line| line.starts_with('+') && line.ends_with("connect -- notes")).count(), 3);
    assert!(!stdout.contains("hunter2") && backups(&sandbox).is_empty(), "{stdout}");

    assert_eq!(sandbox.run(&["adopt", "--write"]).0, Some(0));
    assert!(paths.iter().all(|path| read(path).contains("\"connect\"")));
    assert_eq!(sandbox.run(&["adopt", "--undo"]).0, Some(0));
    assert!(paths.iter().all(|path| read(path) == FILE));
}

#[test]
fn a_write_keeps_the_link_the_mode_and_the_encoding_and_happens_once() {
    let sandbox = Sandbox::new();
    let utf16 =
        |text: &str| format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let (target, link) = (sandbox.write("dotfiles/mcp.json", utf16(FILE)), sandbox.path("link.json"));
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("dotfiles/mcp.json", &link).unwrap();
    let adopt = || assert_eq!(sandbox.run(&["adopt", "--write", "--command", "mcploop", &link]).0, Some(0));

    adopt();
    let adopted = FILE.replace(r#""command": "notes""#, r#""command": "mcploop", "args": ["connect", "--", "notes"]"#);
    assert_eq!(fs::read(&target).unwrap(), utf16(&adopted));
    let written = fs::metadata(&target).unwrap();
    assert!(fs::symlink_metadata(&link).unwrap().is_symlink() && written.mode() & 0o777 == 0o640);
    assert_eq!(fs::read_dir(sandbox.path("dotfiles")).unwrap().count(), 1);

    adopt();
    assert_eq!(fs::metadata(&target).unwrap().ino(), written.ino());
    let [backup] = &backups(&sandbox)[..] else { panic!("there is not one backup") };
    assert_eq!((fs::read(backup).unwrap(), fs::metadata(backup).unwrap().mode() & 0o777), (utf16(FILE), 0o600));
}

#[test]
fn a_file_that_cannot_be_changed_does_not_hold_up_the_rest() {
    let sandbox = Sandbox::new();
    let [half, locked, good] = [("half.json", &FILE[..40]), ("locked.json", FILE), ("good.json", FILE)]
        .map(|(name, text)| sandbox.write(name, text));
    fs::set_permissions(&locked, fs::Permissions::from_mode(0o444)).unwrap();
    let (code, _, stderr) = sandbox.run(&["adopt", "--write", &half, &locked, &good]);
    assert_eq!(code, Some(1));
    assert!(stderr.contains("half.json:1:") && stderr.contains("read-only"), "{stderr}");
    assert_eq!((read(&half).as_str(), read(&locked).as_str()), (&FILE[..40], FILE));
    assert_ne!(read(&good), FILE);
}

#[test]
fn nothing_is_written_without_a_backup() {
    let sandbox = Sandbox::new();
    let path = sandbox.write("mcp.json", FILE);
    sandbox.write("state/mcploop/backups", "a file is in the way");
    assert_eq!(sandbox.run(&["adopt", "--write", &path]).0, Some(1));
    assert_eq!(read(&path), FILE);
}

#[test]
fn an_adopted_entry_runs_without_a_path_and_still_loads_as_a_config() {
    let sandbox = Sandbox::new();
    let path = sandbox.config(&json!({"mcpServers": {"mock": sandbox.mock("mock", &[])}}));
    sandbox.run(&["adopt", "--write", &path]);
    let entry = parse(&read(&path))["mcpServers"]["mock"].take();
    let mut command = sandbox.command(entry["command"].as_str().unwrap());
    command.args(entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap())).env("PATH", "/nowhere");
    assert_eq!(server_pid(&mut StdioClient::legacy(&mut command)), server_pid(&mut StdioClient::legacy(&mut command)));

    let mut gateway = StdioClient::legacy(&mut sandbox.mcploop(&["stdio", "--config", &path]));
    let pid = parse(&gateway.call_text("mock__info", json!({})))["pid"].as_u64().unwrap() as u32;
    assert!(process::descendants(gateway.pid()).contains(&pid));
}

#[test]
fn the_diff_shows_nothing_but_the_commands() {
    let sandbox = Sandbox::new();
    let servers = json!({"db": {"command": "db", "args": ["hunter2", "x"]}, "web": {"url": "http://hunter2"}});
    let path = sandbox.write("mcp.json", json!({"apiKey": "hunter2", "mcpServers": servers}).to_string());
    let (_, stdout, _) = sandbox.run(&["adopt", "--command", "mcploop", &path]);
    assert!(stdout.contains("server \"db\"\n- db [2 arguments]\n+ mcploop connect -- db [2 arguments]\n"), "{stdout}");
    assert!(!stdout.contains("hunter2"), "{stdout}");
}

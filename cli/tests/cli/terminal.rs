//! `run` from an interactive shell.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::io::ioctl_fionbio;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::scene::{LONG, REDIS, Scene, on_each_store, until};

struct Terminal {
    keyboard: File,
    screen: Vec<u8>,
    shell: Child,
}

impl Terminal {
    fn open(scene: &Scene) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master)
            .and_then(|()| unlockpt(&master))
            .and_then(|()| ioctl_fionbio(&master, true))
            .unwrap();
        let path = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let mut shell = scene.command("setsid");
        shell.args(["--wait", "sh", "-c", r#"exec bash --norc --noediting -i <>"$0" >&0 2>&0"#, &path]);
        let shell = shell.env("PS1", "ready>").env("HISTFILE", "").spawn().unwrap();
        let mut terminal = Self { keyboard: master.into(), screen: Vec::new(), shell };
        terminal.shows("ready>");
        terminal
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for this text, and clears the screen up to its end.
    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        let mut found = None;
        until(text, || {
            // It ends with an error when there is nothing more for now.
            let _ = self.keyboard.read_to_end(&mut self.screen);
            found = self.screen.windows(text.len()).position(|window| window == text.as_bytes());
            found.is_some()
        });
        self.screen.drain(..found.unwrap() + text.len());
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

const ECHO: &str = r#"echo listening; while read -r line; do echo "heard $line"; done"#;

#[test]
fn the_command_reads_the_keyboard_and_ctrl_c_ends_it() {
    on_each_store(LONG, |scene| {
        scene.write("job", ECHO);
        let mut terminal = Terminal::open(scene);
        terminal.press("leasehold run job -- sh job\n").shows("listening").press("one\n").shows("heard one");
        terminal.press("\x03").shows("ready>").press("echo status $?\n").shows("status 130");
        assert!(scene.claims().is_empty());
    });
}

#[test]
fn ctrl_z_returns_to_the_shell_and_fg_goes_on() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("job", ECHO);
    let mut terminal = Terminal::open(&scene);
    terminal.press("leasehold run job -- sh job\n").shows("listening").press("one\n").shows("heard one");
    terminal.press("\x1a").shows("Stopped").shows("ready>");
    terminal.press("fg\n").shows("sh job").press("two\n").shows("heard two");
    terminal.press("\x04").shows("ready>").press("echo status $?\n").shows("status 0");
}

#[test]
fn a_long_wait_names_the_holder_and_ctrl_c_ends_it() {
    on_each_store(LONG, |scene| {
        let holder = scene.claim("job");
        let mut terminal = Terminal::open(scene);
        terminal.press("leasehold run job -- true\n").shows(&format!("held by process {}", holder.id()));
        terminal.press("\x03").shows("ready>");
        assert_eq!(scene.claims().len(), 1);
    });
}

//! `run` from an interactive shell.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::io::ioctl_fionbio;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::like_flock::WRAPPERS;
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

#[test]
fn ctrl_c_ends_the_calling_script_as_with_flock() {
    let scene = Scene::new(&REDIS, LONG);
    let mut terminal = Terminal::open(&scene);
    for wrapper in WRAPPERS {
        for shell in ["bash", "sh"] {
            for job in ["echo listening; exec cat", "trap \"exit 130\" INT; echo listening; cat"] {
                scene.write("script", format!("{wrapper} sh -c '{job}'; touch went-on"));
                terminal
                    .press(&format!("{shell} script\n"))
                    .shows("listening")
                    .press("one\n")
                    .shows("one\r\none");
                terminal.press("\x03").shows("ready>");
                terminal
                    .press("echo status $?; leasehold run job -- echo free$?\n")
                    .shows("status 130")
                    .shows("free0");
                assert!(!scene.path("went-on").exists(), "{wrapper} in {shell}: {job}");
            }
        }
    }
}

#[test]
fn ctrl_c_reaches_each_process_once_and_leaves_none_alive() {
    let scene = Scene::new(&REDIS, LONG);
    let job = "exec 9>alive; flock 9; trap 'echo INT >>got' INT
        setsid sleep 60 & timeout 1h sh -c 'echo listening; exec sleep 60'; sleep 0.3; exit 0";
    scene.write("job", job);
    let mut terminal = Terminal::open(&scene);
    terminal.press("leasehold run --once-per 1h job -- sh job\n").shows("listening");
    terminal.press("\x03").shows("ready>");
    assert_eq!(scene.read("got"), "INT\n");
    scene.run("flock --nonblock alive true").expect(0);
    assert!(scene.claims().is_empty());
}

#[test]
fn a_run_in_the_background_of_a_script_leaves_it_the_keyboard_and_misses_its_ctrl_c() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("job", "touch began; until [ -e go ]; do sleep 0.02; done; touch finished");
    let script = "leasehold run job -- sh job </dev/tty & until [ -e began ]; do sleep 0.02; done";
    scene.write("script", format!("{script}; {ECHO}"));
    let mut terminal = Terminal::open(&scene);
    terminal.press("sh script\n").shows("listening").press("one\n").shows("heard one");
    terminal.press("\x03").shows("ready>");
    scene.write("go", "");
    scene.until_exists("finished");
}

#[test]
fn killing_the_shells_job_kills_descendants_outside_it() {
    let scene = Scene::new(&REDIS, LONG);
    scene.write("job", "exec 9>alive; flock 9; setsid sh -c 'echo listening; exec sleep 60' & wait");
    let mut terminal = Terminal::open(&scene);
    terminal.press("leasehold run job -- sh job &\n").shows("listening").press("kill -KILL %1\n");
    scene.run("flock alive true").expect(0);
}

use super::*;

fn scope(prefix: &str, except: &[&str]) -> Scope {
    Scope { prefix: prefix.into(), except: except.iter().map(|&longer| longer.into()).collect() }
}

fn entry(scope: &Scope, generation: u8, state: State) -> Entry {
    let id = format!("move-{generation}");
    Entry { id, peer: "other".into(), ..Entry::new(scope, generation, state) }
}

fn resident(ledger: &Ledger, name: &str, generation: u8) -> Result<Admission, String> {
    ledger.admit(name, &Scope::default(), &Role::Resident(generation)).map_err(|error| error.to_string())
}

#[test]
fn the_text_of_layout_1_is_read() {
    let text = r#"{"layout":1,"entries":[
        {"prefix":"","except":["pay/"],"generation":2,"state":"here","attempt":0},
        {"prefix":"pay/","generation":3,"state":"left","id":"ab","attempt":1,"peer":"money"}]}"#;
    let ledger = Ledger::parse(text).unwrap();
    assert_eq!(resident(&ledger, "job", 2), Ok(Admission::Admitted(2)));
    assert!(resident(&ledger, "job", 1).unwrap_err().contains("generation = 2"));
    assert!(resident(&ledger, "pay/1", 2).unwrap_err().contains("moved to store \"money\""));
    assert_eq!(ledger.text().unwrap(), text.replace(['\n', ' '], ""));
}

#[test]
fn an_unknown_layout_is_refused_whatever_else_it_holds() {
    let error = Ledger::parse(r#"{"layout":3,"entries":"reshaped"}"#).unwrap_err();
    assert!(error.to_string().contains("layout version 3"), "{error}");
    assert!(Ledger::parse("hello").is_err());
}

#[test]
fn a_move_back_supersedes_the_bar_for_its_own_names_only() {
    let left = Ledger::default().with(entry(&scope("pay/", &[]), 1, State::Left));
    let back = scope("pay/eu/", &[]);
    assert!(left.admit_move(&back, 1).is_err());
    left.admit_move(&back, 2).unwrap();
    let ledger = left.with(entry(&back, 2, State::Arrived));
    assert_eq!(resident(&ledger, "pay/eu/1", 2), Ok(Admission::Admitted(2)));
    assert!(resident(&ledger, "pay/us/1", 2).is_err());
    assert_eq!(resident(&ledger, "job", 0), Ok(Admission::Admitted(0)));
}

#[test]
fn moves_overlap_only_if_they_share_a_name() {
    let ledger = Ledger::default().with(entry(&scope("pay/eu/", &[]), 1, State::Incoming));
    assert!(ledger.admit_move(&scope("pay/", &[]), 2).is_err());
    assert!(ledger.admit_move(&scope("pay/eu/fr/", &[]), 2).is_err());
    ledger.admit_move(&scope("pay/", &["pay/eu/"]), 2).unwrap();
    ledger.admit_move(&scope("pay/us/", &[]), 1).unwrap();
}

#[test]
fn an_abandoned_move_back_leaves_the_earlier_bar_in_force() {
    let pay = scope("pay/", &[]);
    let ledger = Ledger::default().with(entry(&pay, 1, State::Left)).with(entry(&pay, 2, State::Abandoned));
    assert!(resident(&ledger, "pay/1", 2).unwrap_err().contains("abandoned"));
    assert!(resident(&ledger, "pay/1", 3).unwrap_err().contains("have moved"));
}

//! The manual's config samples load, its SQL fences, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, named_params};

fn pages() -> Vec<PathBuf> {
    let files = ["docs", "docs/stores"].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let files = files.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    files.chain([PathBuf::from("README.md")]).collect()
}

fn blocks(page: impl AsRef<Path>, language: &str) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let fence = format!("```{language}\n");
    text.split(&fence).skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect()
}

#[cfg(all(feature = "redis", feature = "etcd", feature = "postgres"))]
#[test]
fn every_config_sample_loads() {
    let runbook = blocks("docs/moving-stores.md", "toml");
    let (stores, _) = runbook[0].split_once("[[routes]]").unwrap();
    let samples: Vec<_> = pages().iter().flat_map(|page| blocks(page, "toml")).collect();
    assert!(samples.len() > runbook.len());
    for sample in samples {
        let whole = if sample.contains("[stores.") { sample } else { format!("{stores}{sample}") };
        crate::client(&whole).unwrap_or_else(|error| panic!("{error} in\n{whole}"));
    }
}

#[test]
fn the_sql_refuses_an_earlier_holder() {
    let [check] = blocks("docs/money.md", "sql").try_into().unwrap();
    let bank = Connection::open_in_memory().unwrap();
    let table = "CREATE TABLE accounts (name TEXT, token BIGINT NOT NULL DEFAULT 0);
                 INSERT INTO accounts (name) VALUES ('ann')";
    bank.execute_batch(table).unwrap();
    let check = |token: i64| bank.execute(&check, named_params! {":name": "ann", ":token": token});
    assert_eq!([2, 2, 1, 3, 2].map(check), [Ok(1), Ok(1), Ok(0), Ok(1), Ok(0)]);
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let anchor = |line: &str| {
        line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['`', ','], "")
    };
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                || fs::read_to_string(&target).unwrap().lines().any(|line| anchor(line) == heading);
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{link} in {}", page.display());
        }
    }
}

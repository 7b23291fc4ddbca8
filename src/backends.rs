//! The backends that come with this crate, each behind the feature of its name.

use std::sync::LazyLock;

use leasehold_core::Descriptor;

const FEATURES: [&str; 4] = ["redis", "etcd", "zookeeper", "postgres"];

/// Those of this build.
pub(crate) static BUILT_IN: LazyLock<Vec<Descriptor>> = LazyLock::new(|| {
    vec![
        leasehold_memory::descriptor(),
        #[cfg(feature = "redis")]
        leasehold_redis::descriptor(),
        #[cfg(feature = "etcd")]
        leasehold_etcd::descriptor(),
        #[cfg(feature = "zookeeper")]
        leasehold_zookeeper::descriptor(),
        #[cfg(feature = "postgres")]
        leasehold_postgres::descriptor(),
    ]
});

pub(crate) fn by_name(name: &str) -> Option<&'static Descriptor> {
    BUILT_IN.iter().find(|backend| backend.name == name)
}

/// The backend that a URL's scheme names. A scheme such as `http` names none, as an outside backend may have it.
pub(crate) fn by_scheme(scheme: &str) -> Option<&'static Descriptor> {
    let generic = [Descriptor::GENERIC_PLAIN_SCHEMES, Descriptor::GENERIC_TLS_SCHEMES].concat();
    BUILT_IN.iter().find(|backend| backend.uses_tls(scheme).is_some() && !generic.contains(&scheme))
}

/// The backend of a store that no outside backend serves. For an HTTP URL, it is the one whose servers have those.
pub(crate) fn of_store(backend: &str) -> Option<&'static Descriptor> {
    match backend {
        "http" | "https" => {
            BUILT_IN.iter().find(|known| known.default_port.is_some() && known.uses_tls(backend).is_some())
        }
        name => by_name(name),
    }
}

/// What to add to an error about an unknown backend or form of URL, which a feature that is off may explain.
pub(crate) fn feature_hint(backend: &str) -> String {
    feature_hint_in(&BUILT_IN, backend)
}

fn feature_hint_in(build: &[Descriptor], backend: &str) -> String {
    let is_off = |feature: &&str| build.iter().all(|known| known.name != *feature);
    let off: Vec<_> = FEATURES.into_iter().filter(is_off).collect();
    match off.iter().find(|feature| backend.starts_with(**feature)) {
        Some(feature) => format!("; turn on the `{feature}` feature of the leasehold crate"),
        None if off.is_empty() => String::new(),
        None => format!("; these features of the leasehold crate are off: `{}`", off.join("`, `")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_that_is_left_out_is_named_by_its_feature() {
        let build = [leasehold_memory::descriptor()];
        for (backend, hint) in [
            ("redis", "turn on the `redis` feature"),
            ("postgresql+psycopg2", "turn on the `postgres` feature"),
            ("zk", "`zookeeper`"),
        ] {
            assert!(feature_hint_in(&build, backend).contains(hint), "{backend}");
        }
    }
}

//! The built-in corpus passes, with the collector's shortcuts and without them.

use rstest::rstest;

use crate::support::jitrig;

#[rstest]
fn the_built_in_corpus_passes(#[values("auto", "move")] gc: &str) {
    let report = jitrig(["run", "--gc", gc, "--format", "json"]).json();
    let unexpected = report["runs"].as_array().unwrap().iter().filter(|run| run["status"] != "pass");
    assert_eq!(unexpected.map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);
    assert!(report["summary"]["passed"].as_u64().unwrap() >= 40);
}

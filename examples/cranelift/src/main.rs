//! Compiles a program with Cranelift for x86-64 and ARM64, and checks its user stack maps.
//!
//! With an argument (`next`, `cursor`, `list`, or `cell0` to `cell15`), that reference is left
//! undeclared.

mod link;
mod program;

use std::process::ExitCode;

use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable, Flags};
use jitrig::{Error, Image, Report};

const TARGETS: [&str; 2] = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"];
const LENGTH: i64 = 10;

fn compile(triple: &str, opt_level: &str, forgotten: Option<&str>) -> Result<Image, Error> {
    let mut flags = settings::builder();
    flags.set("opt_level", opt_level).map_err(Error::new)?;
    let target = isa::lookup_by_name(triple).map_err(Error::new)?;
    let target = target.finish(Flags::new(flags)).map_err(Error::new)?;
    link::image(&*target, program::functions(&*target, forgotten))
}

/// Every path, with no run.
fn verify(triple: &str, opt_level: &str, forgotten: Option<&str>) -> Result<Report, Error> {
    compile(triple, opt_level, forgotten)?.verify().run()
}

/// One run, in which the collector moves every object.
fn check(triple: &str, opt_level: &str, forgotten: Option<&str>) -> Result<Report, Error> {
    let image = compile(triple, opt_level, forgotten)?;
    let check = image.check("entry").args([LENGTH]);
    check.returns(program::expected(LENGTH)).run()
}

fn main() -> Result<ExitCode, Error> {
    let forgotten = std::env::args().nth(1);
    let mut failed = false;
    for triple in TARGETS {
        for judge in [verify, check] {
            let report = judge(triple, "speed", forgotten.as_deref())?;
            println!("{report}");
            failed |= !report.passed();
        }
    }
    Ok(u8::from(failed).into())
}

#[cfg(test)]
mod tests {
    use jitrig::{Finding, Kind};

    use super::*;

    #[test]
    fn every_map_is_reached_and_right() {
        for triple in TARGETS {
            for opt_level in ["none", "speed"] {
                let report = check(triple, opt_level, None).unwrap();
                report.assert_passed();
                let coverage = &report.outcome().safepoints;
                assert!(coverage.total > 30, "{report}");
                assert_eq!(coverage.reached, coverage.total, "{report}");
            }
        }
    }

    #[test]
    fn every_map_is_verified() {
        for triple in TARGETS {
            for opt_level in ["none", "speed"] {
                let report = verify(triple, opt_level, None).unwrap();
                report.assert_passed();
                let coverage = &report.outcome().safepoints;
                assert_eq!(coverage.verified, Some(coverage.total), "{report}");
            }
        }
    }

    #[test]
    fn verifying_names_what_a_run_does() {
        let place = |finding: &Finding| (finding.kind, finding.function.clone(), finding.location.clone());
        for triple in TARGETS {
            for forgotten in [Some("cell7"), Some("list")] {
                let run = check(triple, "speed", forgotten).unwrap();
                let report = verify(triple, "speed", forgotten).unwrap();
                assert!(
                    report.findings().iter().any(|one| place(one) == place(&run.findings()[0])),
                    "{report}"
                );
            }
        }
    }

    /// The locations are where the locked version of Cranelift keeps each value, on each target.
    #[test]
    fn an_undeclared_reference_is_named() {
        let faults = [
            ("next", "cons", ["r13", "x19"]),
            ("cursor", "sum", ["r14", "x19"]),
            ("cell7", "wide", ["sp+120", "sp+120"]),
            ("list", "entry", ["r12", "x20"]),
        ];
        for (forgotten, function, locations) in faults {
            for (triple, location) in TARGETS.into_iter().zip(locations) {
                let report = check(triple, "speed", Some(forgotten)).unwrap();
                let finding = report.findings().first().expect("a finding");
                assert_eq!(finding.kind, Kind::MissingRoot, "{report}");
                assert_eq!(finding.function.as_deref(), Some(function), "{report}");
                assert_eq!(finding.location.as_deref(), Some(location), "{report}");
            }
        }
    }
}

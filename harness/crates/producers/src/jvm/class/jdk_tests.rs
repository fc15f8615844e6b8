//! The codec against the installed JDK: its modules' tables, and its verifier.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::*;

fn jmods() -> PathBuf {
    let settings = Command::new("java").args(["-XshowSettings:properties", "-version"]).output();
    let settings = String::from_utf8(settings.expect("a JDK; run ci/setup").stderr).unwrap();
    let home = settings.lines().find_map(|line| line.trim().strip_prefix("java.home = "));
    PathBuf::from(home.expect("java.home")).join("jmods")
}

#[test]
fn every_table_verifies_and_is_rewritten_no_longer() {
    let (mut tables, mut frames, mut identical) = (0, 0, 0);
    for module in fs::read_dir(jmods()).expect("the JDK's jmods; run ci/setup") {
        let bytes = fs::read(module.unwrap().path()).unwrap();
        read(&bytes, true, |maps| {
            if let Some(problem) = maps.problems.first() {
                panic!("{} at {:?}: {}", maps.name(), problem.offset, problem.message);
            }
            tables += 1;
            frames += maps.frames.len();
            if maps.is_shortest() {
                identical += 1;
                return;
            }
            let rewritten = maps.rewritten();
            assert!(rewritten.len() <= maps.method.tables[0].rest().len(), "{}", maps.name());
            let mut expected = maps.frames.clone();
            for frame in &mut expected {
                frame.locals = jvm::without_trailing_tops(&frame.locals).to_vec();
            }
            assert_eq!(jvm::decode(&rewritten, &maps.initial), Ok(expected), "{}", maps.name());
        })
        .unwrap();
    }
    println!("{tables} tables with {frames} frames; {identical} rewritten byte for byte");
    assert!(tables > 10_000 && identical * 10 > tables * 9);
}

/// The class with each table written anew from its frames, after `edit`.
fn rewrite(bytes: &[u8], class: &ClassFile, edit: impl Fn(&mut Vec<Frame>)) -> Vec<u8> {
    let mut out = bytes.to_vec();
    for method in class.methods.iter().rev().filter(|method| !method.tables.is_empty()) {
        let mut maps = MethodMaps::of(class, method, false).unwrap();
        edit(&mut maps.frames);
        let (old, new) = (&method.tables[0], maps.rewritten());
        // The Code attribute's size precedes max_stack, max_locals and the code's size.
        let code = bytes.element_offset(&method.code[0]).unwrap();
        for size_at in [old.offset() - 4, code - 12] {
            let size = out[size_at..].first_chunk_mut().unwrap();
            let grown = u32::from_be_bytes(*size) as usize + new.len() - old.rest().len();
            *size = (grown as u32).to_be_bytes();
        }
        out.splice(old.offset()..old.offset() + old.rest().len(), new);
    }
    out
}

#[test]
fn the_jvm_accepts_rewritten_classes_and_rejects_a_broken_one() {
    const BROKEN: &str = "java/util/zip/Adler32";
    let folder = tempfile::tempdir().unwrap();
    let patch = folder.path().join("patch");
    let mut names = Vec::new();
    let mut classes = 0;
    let base = fs::read(jmods().join("java.base.jmod")).unwrap();
    archive::each_class(&base, |bytes| {
        let class = ClassFile::parse(bytes)?;
        let name = str::from_utf8(class.name).unwrap();
        let rewritten = rewrite(bytes, &class, |frames| {
            if name == BROKEN {
                frames.iter_mut().for_each(|frame| frame.locals.clear());
            }
        });
        classes += 1;
        if rewritten != bytes || classes % 50 == 0 && name.starts_with("java/") {
            let path = patch.join(format!("{name}.class"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, rewritten).unwrap();
            names.push(name.replace('/', "."));
        }
        Ok(())
    })
    .unwrap();
    println!("{} classes given to the JVM", names.len());
    assert!(names.len() > 30);

    let linker = folder.path().join("Link.java");
    fs::write(&linker, include_str!("Link.java")).unwrap();
    let output = Command::new("java")
        .args(["-Xverify:all", "-XX:TieredStopAtLevel=1", "--patch-module"])
        .arg(format!("java.base={}", patch.display()))
        .arg(linker)
        .args(names)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), BROKEN.replace('/', "."));
}

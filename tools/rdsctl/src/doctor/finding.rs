// SPDX-License-Identifier: GPL-2.0

//! What a check found, and how that is printed.

use crate::output::printable;
use serde::Serialize;

const WIDTH: usize = 79;
const INDENT: &str = "      ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// It does not stop messages now, or it could not be checked.
    Note,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// For scripts, and for looking up in Documentation/troubleshooting.rst.
    pub code: &'static str,
    pub message: String,
    pub advice: Option<String>,
}

impl Finding {
    pub fn ok(code: &'static str, message: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Ok,
            code,
            message: message.into(),
            advice: None,
        }
    }

    pub fn note(code: &'static str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Note,
            ..Self::fail(code, message, advice)
        }
    }

    pub fn fail(code: &'static str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Fail,
            code,
            message: message.into(),
            advice: Some(advice.into()),
        }
    }

    fn lines(&self) -> Vec<String> {
        let (label, message) = match self.verdict {
            Verdict::Ok => ("ok    ", self.message.clone()),
            Verdict::Note => ("note  ", format!("{} [{}]", self.message, self.code)),
            Verdict::Fail => ("FAIL  ", format!("{} [{}]", self.message, self.code)),
        };
        let mut lines = wrapped(label, &message);
        lines.extend(
            self.advice
                .iter()
                .flat_map(|advice| wrapped(INDENT, &format!("What to do: {advice}"))),
        );
        lines
    }
}

/// A command in quotes stays on one line, to be copied.
fn wrapped(label: &str, text: &str) -> Vec<String> {
    let (text, mut is_quoted) = (printable(text), false);
    let words = text.split(|c| {
        is_quoted ^= c == '"';
        c == ' ' && !is_quoted
    });
    let mut lines = Vec::<String>::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("{INDENT}{word}")),
            None => lines.push(format!("{label}{word}")),
        }
    }
    lines
}

#[derive(Default, Serialize)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// What is found of a device for each of its addresses is said once.
    pub fn add(&mut self, finding: Finding) {
        if !self.0.iter().any(|each| each.message == finding.message) {
            self.0.push(finding);
        }
    }

    pub fn extend(&mut self, found: impl IntoIterator<Item = Finding>) {
        found.into_iter().for_each(|finding| self.add(finding));
    }

    /// Adds what was `found`, or else that all is `well`, unless that would follow a failure.
    pub fn add_or(&mut self, found: impl IntoIterator<Item = Finding>, well: Finding) {
        let before = self.0.len();
        self.extend(found);
        if self.0.len() == before && self.is_healthy() {
            self.add(well);
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.0
            .iter()
            .all(|finding| finding.verdict != Verdict::Fail)
    }

    pub fn lines(&self) -> impl Iterator<Item = String> + '_ {
        self.0.iter().flat_map(Finding::lines)
    }
}

#[test]
fn a_command_is_not_broken_across_lines() {
    let filler = "x".repeat(60);
    let lines = wrapped("FAIL  ", &format!("{filler} run \"modprobe rds_rust\" now"));
    assert_eq!(
        lines,
        [
            format!("FAIL  {filler} run"),
            "      \"modprobe rds_rust\" now".into()
        ]
    );
}

// SPDX-License-Identifier: GPL-2.0

//! The manual page and the shell completions, made from the command line's own description.

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

/// The sections that no flag describes.
const CLOSING_SECTIONS: &str = include_str!("manual.roff");

/// One page for all commands. clap_mangen alone would refer to a page for each.
pub fn page(command: Command) -> Result<String> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let man = Man::new(command.clone())
        .title("RDSCTL")
        .section("8")
        .manual("System Manager's Manual");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    // A flag that is hyphenated cannot be copied.
    page.extend(b".nh\n.ad l\n");
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let mut page = String::from_utf8(page)? + ".SH COMMANDS\n";
    for subcommand in command.get_subcommands() {
        describe(subcommand, &mut page)?;
    }
    Ok(without_repeated_preamble(&page) + CLOSING_SECTIONS)
}

fn describe(command: &Command, page: &mut String) -> Result<()> {
    if !command.is_subcommand_required_set() {
        describe_alone(command, page)?;
    }
    command
        .get_subcommands()
        .try_for_each(|each| describe(each, page))
}

fn describe_alone(command: &Command, page: &mut String) -> Result<()> {
    let man = Man::new(command.clone().mut_arg("help", |help| help.hide(true)));
    let mut sections = Vec::new();
    man.render_synopsis_section(&mut sections)?;
    man.render_description_section(&mut sections)?;
    man.render_options_section(&mut sections)?;
    let name = command.get_bin_name().unwrap_or(command.get_name());
    *page += &String::from_utf8(sections)?
        .replace(".SH SYNOPSIS\n", &format!(".SS \"{name}\"\n"))
        .replace(".SH DESCRIPTION\n", ".PP\n")
        .replace(".SH OPTIONS\n", "");
    Ok(())
}

/// Each section comes with the two lines that define an apostrophe.
fn without_repeated_preamble(page: &str) -> String {
    let lines = page.split_inclusive('\n').enumerate();
    let kept = lines.filter(|(index, line)| *index < 2 || !line.contains(".ds Aq"));
    kept.map(|(_, line)| line).collect()
}

pub fn completions(shell: Shell, mut command: Command) -> Result<String> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(String::from_utf8(script)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cli;
    use clap::CommandFactory;

    fn long_flags(command: &Command) -> Vec<&str> {
        let own = command
            .get_arguments()
            .filter_map(|argument| argument.get_long());
        own.chain(command.get_subcommands().flat_map(long_flags))
            .collect()
    }

    #[test]
    fn the_page_has_every_command_and_flag() {
        let page = page(Cli::command()).unwrap();
        for name in [
            "ping",
            "doctor",
            "paths",
            "paths set",
            "bench serve",
            "bench mixed",
            "completions",
        ] {
            assert!(page.contains(&format!(".SS \"rdsctl {name}\"\n")), "{name}");
        }
        for flag in long_flags(&Cli::command()) {
            assert!(
                page.contains(&format!("--{flag}").replace('-', "\\-")),
                "{flag}"
            );
        }
        assert_eq!(page.matches(".SH SYNOPSIS").count(), 1);
        assert_eq!(page.matches(".ds Aq").count(), 2);
    }

    #[test]
    fn each_shell_completes_every_flag() {
        for (shell, lead) in [
            (Shell::Bash, "--"),
            (Shell::Zsh, "--"),
            (Shell::Fish, "-l "),
        ] {
            let script = completions(shell, Cli::command()).unwrap();
            for flag in long_flags(&Cli::command()) {
                assert!(script.contains(&format!("{lead}{flag}")), "{shell}: {flag}");
            }
        }
    }
}

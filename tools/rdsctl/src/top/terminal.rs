// SPDX-License-Identifier: GPL-2.0

//! The screen and the keyboard.

use super::view::{Line, View};
use anyhow::{Context, Result};
use crossterm::{
    cursor,
    event::{self, Event, KeyCode, KeyModifiers},
    execute, queue,
    style::{Print, PrintStyledContent, Stylize},
    terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen},
};
use nix::sys::signal::{SigSet, Signal};
use std::{
    io::{self, BufWriter, Write},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Instant,
};
use unicode_width::UnicodeWidthChar;

pub enum Input {
    Refresh,
    Resized,
    Quit,
}

/// Dropping it puts the terminal back as it was.
pub struct Terminal(Receiver<Input>);

impl Terminal {
    pub fn open() -> Result<Self> {
        // Before any thread starts, so that these reach only the one that waits for them.
        let endings = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
        endings.thread_block()?;
        terminal::enable_raw_mode().context("cannot set up the terminal")?;
        let (keys, inputs) = mpsc::channel();
        let (this, signals) = (Self(inputs), keys.clone());
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)?;
        thread::spawn(move || endings.wait().map(|_| signals.send(Input::Quit)));
        thread::spawn(move || read_keys(&keys));
        Ok(this)
    }

    /// What of `view` there is room for.
    pub fn fit(view: &View) -> Vec<Line> {
        let (width, height) = size();
        let mut lines = view.lines(height.into());
        for line in &mut lines {
            line.text = cut(&line.text, width.into());
        }
        lines
    }

    pub fn draw(&self, view: &View) -> Result<()> {
        let (mut screen, lines) = (BufWriter::new(io::stdout().lock()), Self::fit(view));
        for row in 0..size().1 {
            queue!(
                screen,
                cursor::MoveTo(0, row),
                Clear(ClearType::CurrentLine)
            )?;
            match lines.get(usize::from(row)) {
                Some(Line {
                    text,
                    is_heading: true,
                }) => queue!(screen, PrintStyledContent(text.as_str().reverse()))?,
                Some(Line { text, .. }) => queue!(screen, Print(text))?,
                None => {}
            }
        }
        Ok(screen.flush()?)
    }

    pub fn input_by(&self, deadline: Instant) -> Input {
        match self
            .0
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            Ok(input) => input,
            Err(RecvTimeoutError::Timeout) => Input::Refresh,
            Err(RecvTimeoutError::Disconnected) => Input::Quit,
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = execute!(io::stdout(), cursor::Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

/// A serial console does not know its own.
fn size() -> (u16, u16) {
    let known = terminal::size()
        .ok()
        .filter(|&(width, height)| width > 0 && height > 0);
    known.unwrap_or((80, 24))
}

fn read_keys(inputs: &Sender<Input>) -> Result<()> {
    while let Ok(event) = event::read() {
        inputs.send(match event {
            Event::Resize(..) => Input::Resized,
            Event::Key(key) => match key.code {
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Char(' ') => Input::Refresh,
                _ => continue,
            },
            _ => continue,
        })?;
    }
    Ok(inputs.send(Input::Quit)?)
}

fn cut(text: &str, width: usize) -> String {
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).collect()
}

#[test]
fn a_wide_character_is_not_cut_in_half() {
    assert_eq!(
        [1, 2, 3, 9].map(|width| cut("a日b", width)),
        ["a", "a", "a日", "a日b"]
    );
}

//! The XML file that lists the objects of one image.

use anyhow::{Context, Result, bail, ensure};
use roxmltree::{Document, Node, ParsingOptions};
use unicode_normalization::UnicodeNormalization;

use crate::dataset::Corners;

#[derive(Debug, PartialEq)]
pub struct Annotation {
    /// The image's width and height, if they are given.
    pub size: Option<(u32, u32)>,
    pub labels: Vec<Label>,
}

#[derive(Debug, PartialEq)]
pub struct Label {
    pub name: String,
    pub corners: Corners,
    pub is_difficult: bool,
    pub line: usize,
}

impl Annotation {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "the file is empty; for no objects, write <annotation/>");
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let text = without_declaration(text.trim_end_matches(['\0', '\x1a']));
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document =
            Document::parse_with_options(&text, options).context("it is not valid XML")?;
        let root = document.root_element();
        ensure!(
            is_named(root, "annotation"),
            "its root is <{}>, but that of a Pascal VOC file is <annotation>",
            root.tag_name().name()
        );
        let side =
            |name| Some(number(&content(child(child(root, "size").ok()?, name).ok()?))? as u32);
        let size =
            side("width").zip(side("height")).filter(|&(width, height)| width.min(height) > 0);
        // Some tools wrap the objects in one more element.
        let labels = root.descendants().filter(|&node| is_named(node, "object")).map(|object| {
            let line = document.text_pos_at(object.range().start).row as usize;
            label(object, line).with_context(|| format!("the <object> on line {line}"))
        });
        Ok(Self { size, labels: labels.collect::<Result<_>>()? })
    }
}

/// The text is decoded already, and a declaration after stray spaces would be refused. Lines keep
/// their numbers.
fn without_declaration(text: &str) -> String {
    match text.split_once("?>") {
        Some((head, rest)) if head.trim_start().starts_with("<?xml") => {
            head.matches('\n').chain([rest]).collect()
        }
        _ => text.to_owned(),
    }
}

fn label(object: Node, line: usize) -> Result<Label> {
    // macOS may save an accent apart from its letter, which must not make a second class.
    let name: String = content(child(object, "name")?).nfc().collect();
    ensure!(!name.is_empty(), "its <name> is empty");
    ensure!(!name.contains('\u{fffd}'), "its <name> {name:?} is not UTF-8; save the file as that");
    let frame = child(object, "bndbox")?;
    let [x1, y1, x2, y2] = ["xmin", "ymin", "xmax", "ymax"].map(|tag| {
        let text = content(child(frame, tag)?);
        number(&text)
            .with_context(|| format!("its <{tag}> is {text:?}, and not a number like 12.5"))
    });
    let (x1, y1, x2, y2) = (x1?, y1?, x2?, y2?);
    let mark = object.children().find(|&node| is_named(node, "difficult")).map(content);
    let is_difficult = match mark.unwrap_or_default().to_lowercase().as_str() {
        "" | "0" | "0.0" | "false" | "no" | "unspecified" => false,
        "1" | "1.0" | "true" | "yes" => true,
        other => bail!("its <difficult> is {other:?}, and not 0 or 1"),
    };
    // A box that was dragged up or to the left has its corners swapped.
    Ok(Label {
        name,
        corners: [x1.min(x2), y1.min(y2), x1.max(x2), y1.max(y2)],
        is_difficult,
        line,
    })
}

fn is_named(node: Node, name: &str) -> bool {
    node.tag_name().name().eq_ignore_ascii_case(name)
}

/// Only a direct child, since the `<part>`s of an object have names and boxes too.
fn child<'a, 'text>(parent: Node<'a, 'text>, name: &str) -> Result<Node<'a, 'text>> {
    let mut found = parent.children().filter(|&node| is_named(node, name));
    let first = found.next().with_context(|| format!("it has no <{name}>"))?;
    ensure!(found.next().is_none(), "it has more than one <{name}>");
    Ok(first)
}

/// An element's text, without comments, and with single spaces between its words.
fn content(node: Node) -> String {
    let text: String = node.children().filter(Node::is_text).filter_map(|it| it.text()).collect();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Takes a decimal comma too, unless it could be the one in 1,024.
fn number(text: &str) -> Option<f32> {
    let is_ambiguous = text.split_once(',').is_some_and(|(_, digits)| digits.len() == 3);
    text.replace(',', ".").parse().ok().filter(|value: &f32| value.is_finite() && !is_ambiguous)
}

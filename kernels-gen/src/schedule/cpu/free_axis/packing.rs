//! Chooses the buffers that a task works on in copies of its own, with the free axis last.

use std::collections::BTreeMap;
use std::ops::Range;

use super::survey::{Site, Survey};
use crate::ir::{BufferId, Extent, Stmt, Value, Write};

/// How one buffer is repacked. The axes after the free one are a *plane*.
pub struct Packing {
    pub buffer: BufferId,
    /// The buffer's axes that the free loop runs over.
    pub lanes: Range<usize>,
    /// The loops that pick the part that is copied, each with the end of its axes. They follow each
    /// other from the buffer's first axis, or from its second in a list.
    pub fixed: Vec<(Value, usize)>,
    /// Where the first of those starts on its axis, if it runs over a chunk of it.
    pub chunk_start: Option<Value>,
    /// If each plane is visited once and in order, the outermost loop that does so, with the end of
    /// its axes. Then a few rows are copied at a time.
    pub rows: Option<(Value, usize)>,
    pub is_read: bool,
    pub is_written: bool,
    /// For each access, the host's branches around it. The buffer may be absent unless one runs.
    pub guards: Vec<Vec<(Value, usize)>>,
}

/// `lanes` are the loops over the free axis. `outer` are loops that the threads could share, of which
/// those stay that have a part of their own in each buffer that is gathered from or added to.
pub fn choose(survey: &Survey, lanes: &[Value], outer: &mut Vec<Value>) -> Vec<Packing> {
    let mut by_buffer: BTreeMap<_, Vec<_>> = BTreeMap::new();
    survey.sites.iter().for_each(|site| by_buffer.entry(site.buffer).or_default().push(site));
    loop {
        let (mut packings, count) = (Vec::new(), outer.len());
        for sites in by_buffer.values() {
            let Some(packing) = Packing::of(survey, sites, lanes, outer) else { continue };
            let is_gathered = sites.iter().any(|site| survey.is_computed(site));
            if packing.rows.is_none() && (is_gathered || packing.is_written) {
                outer.retain(|var| packing.fixed.iter().any(|(own, _)| own == var));
            }
            // Rows are copied inside the task, around its own loops over them.
            if packing.rows.is_some() {
                outer.retain(|var| !sites[0].index[packing.lanes.end..].contains(var));
            }
            packings.push(packing);
        }
        if outer.len() == count {
            return packings;
        }
    }
}

impl Packing {
    fn of(survey: &Survey, sites: &[&Site], lanes: &[Value], outer: &[Value]) -> Option<Self> {
        let (first, func) = (sites[0], survey.func);
        let at = first.index.iter().position(|position| lanes.contains(position))?;
        let (span, item) = (survey.span(first, at)?, usize::from(func.is_list(first.buffer)));
        let is_alike = |site: &&Site| {
            lanes.contains(&site.index[at])
                && site.index.iter().filter(|position| lanes.contains(position)).count() == 1
                && survey.span(site, at) == Some(span.clone())
                && !survey.spills(site)
        };
        let shape = &func[first.buffer].shape;
        if span.end == shape.len()
            || span.start < item
            || shape.iter().any(|extent| matches!(extent, Extent::Broadcast(_)))
            || !sites.iter().all(is_alike)
        {
            return None;
        }
        let has_write = |test: fn(Write) -> bool| {
            sites.iter().any(|site| site.route.store().is_some_and(|store| test(store.write)))
        };
        let overwrites = has_write(|write| write == Write::Once);
        let chunk = survey.chunk(first).filter(|chunk| {
            item == 0
                && outer.contains(&chunk.0)
                && sites.iter().all(|it| survey.chunk(it) == Some(*chunk))
        });
        let (fixed, rows) = match in_rows(survey, sites, &span).filter(|_| item == 0) {
            Some((fixed, rows)) => (fixed, Some(rows)),
            // Other stores may fill the rest of the planes.
            None if overwrites => return None,
            None => {
                let own = |site: &&Site| {
                    let after = item + usize::from(chunk.is_some());
                    let rest = survey.walk(site, after, |var| outer.contains(&var));
                    chunk.map(|(var, _)| (var, 1)).into_iter().chain(rest).collect::<Vec<_>>()
                };
                let mut fixed = own(&first);
                for other in sites.iter().map(own) {
                    fixed.truncate(fixed.iter().zip(&other).take_while(|(a, b)| a == b).count());
                }
                (fixed, None)
            }
        };
        Some(Self {
            buffer: first.buffer,
            lanes: span,
            fixed,
            chunk_start: chunk.map(|(_, start)| start),
            rows,
            is_read: !overwrites,
            is_written: has_write(|_| true),
            guards: sites.iter().map(|site| survey.guards(site)).collect(),
        })
    }
}

/// A loop's variable, and the end of the buffer's axes that it runs over.
type Span = (Value, usize);

/// The loops before the free axis and the first one after it, if a buffer's one access visits each
/// element once, and that loop runs outside the free one.
fn in_rows(survey: &Survey, sites: &[&Site], lanes: &Range<usize>) -> Option<(Vec<Span>, Span)> {
    let [site] = sites else { return None };
    let spans = survey.walk(site, 0, |_| true);
    let lane = spans.iter().position(|&(_, end)| end == lanes.end)?;
    let (fixed, &rows) = (&spans[..lane], spans.get(lane + 1)?);
    let loops: Vec<_> = site.route.loops().map(|each| each.var).collect();
    let depth = loops.iter().position(|&var| var == rows.0)?;
    let is_decided =
        |stmt: &Stmt| !matches!(stmt, Stmt::If(branch) if !survey.is_host(branch.condition));
    let is_regular = spans.last()?.1 == site.index.len()
        && loops.len() == spans.len()
        && depth == fixed.len()
        && fixed.iter().all(|(var, _)| loops[..depth].contains(var))
        && site.route.loops().nth(depth)?.folds.is_empty()
        && (site.route.store().is_none() || site.route.enclosing().all(is_decided));
    is_regular.then(|| (fixed.to_vec(), rows))
}

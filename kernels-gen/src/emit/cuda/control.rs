//! Prints loops, branches and checks.

use super::Writer;
use crate::ir::{Check, Extent, Fold, Merge, Monoid, Range, Value};
use crate::schedule::cuda::{Layout, Op, PATCH, Packing, Sweep, for_each_op, has_loop};

/// The most ops of a sweep that is unrolled, so that several loads are in flight.
const UNROLLED_OPS: usize = 32;
/// The prelude's `op::RUN`: a sum over no more terms than this needs no blocks.
const RUN: i64 = 64;

/// How a thread leaves a team's sweep after a failed check.
pub struct Exit {
    failure: String,
    counter: String,
    label: String,
}

/// A loop's counter, which runs from `start` to `end`.
struct Counter<'a> {
    ty: &'a str,
    name: &'a str,
    start: &'a str,
    end: &'a str,
    step: &'a str,
    pragma: Option<&'a str>,
}

impl Writer<'_> {
    pub(super) fn body(&mut self) {
        let kernel = self.kernel;
        self.open_arena();
        kernel.block.inspect(|&block| self.bind(block, "blockIdx.x"));
        kernel
            .partials
            .iter()
            .filter_map(|partial| partial.register)
            .for_each(|id| self.declare(id));
        match self.launch.geometry.team_size {
            Some(size) => self.rows(size),
            None => self.ops(&kernel.body, ""),
        }
        if kernel.has_checks() {
            self.line("done:;");
        }
        kernel.partials.iter().for_each(|partial| self.leave_part(partial));
    }

    fn rows(&mut self, team_size: Value) {
        let kernel = self.kernel;
        let pace = if kernel.lockstep { "Lockstep" } else { "Free" };
        let layout = if kernel.layout == Layout::Columns { "for_columns" } else { "for_rows" };
        let size = self.names.value(team_size);
        self.line(format!("auto team = op::Team<op::{pace}>::{layout}({size});"));
        let (rows, row) = (self.names.fresh("rows"), self.names.fresh("row"));
        let count = self.product(&kernel.grid, None);
        self.line(format!("const Index {rows} = {count};"));
        self.open(format!(
            "for (Index {row} = team.first_row(); {row} < {rows}; {row} += team.row_step())"
        ));
        self.line(format!("const Index position = team.enter({row}, {rows});"));
        if !kernel.lockstep {
            self.line("if (!team.has_row) break;");
        }
        self.coordinates("position", &kernel.grid, None);
        self.ops(&kernel.body, "");
        self.close();
    }

    fn product(&mut self, axes: &[(Value, Extent)], last: Option<&str>) -> String {
        let mut sizes: Vec<_> = axes.iter().map(|&(_, extent)| self.names.extent(extent)).collect();
        sizes.extend(last.map(str::to_owned));
        if sizes.is_empty() { "1".to_owned() } else { sizes.join(" * ") }
    }

    /// Defines the variables of `axes` at a row-major position. With the size of one more axis,
    /// returns the position along that.
    fn coordinates(
        &mut self,
        position: &str,
        axes: &[(Value, Extent)],
        last: Option<&str>,
    ) -> String {
        let Some((&(first, _), others)) = axes.split_first() else { return position.to_owned() };
        let (mut rest, mut along) = (position.to_owned(), String::new());
        if !others.is_empty() || last.is_some() {
            rest = self.names.fresh("rest");
            self.line(format!("Index {rest} = {position};"));
        }
        if let Some(size) = last {
            along = self.names.fresh("along");
            self.line(format!("const Index {along} = op::take({rest}, {size});"));
        }
        for &(var, extent) in others.iter().rev() {
            let size = self.names.extent(extent);
            self.declare_value(var, &format!("op::take({rest}, {size})"));
        }
        self.bind(first, &rest);
        along
    }

    /// As [`coordinates`](Self::coordinates), with the low bits of `across` moving fastest.
    fn patch(
        &mut self,
        position: &str,
        outer: &[(Value, Extent)],
        (var, extent): (Value, Extent),
        line: &str,
    ) -> String {
        let [rest, low, along] = ["rest", "low", "along"].map(|name| self.names.fresh(name));
        let size = self.names.extent(extent);
        self.line(format!("Index {rest} = {position};"));
        self.line(format!("const Index {low} = op::take({rest}, {PATCH});"));
        self.line(format!("const Index {along} = op::take({rest}, {line});"));
        let high = format!("op::take({rest}, op::packs({size}, {PATCH}))");
        self.declare_value(var, &format!("{high} * {PATCH} + {low}"));
        let name = self.names.value(var);
        self.line(format!("if ({name} >= {size}) continue;"));
        self.coordinates(&rest, outer, None);
        along
    }

    /// `count` is how many elements the current pack has, where the ops may move one.
    fn ops(&mut self, ops: &[Op], count: &str) {
        for op in ops {
            match op {
                Op::Let(value, expr) => self.define(*value, expr),
                Op::Load { value, place, guard } => self.load(*value, place, *guard),
                Op::Store(store) => self.store(store),
                Op::Alloc { buffer, zeroed } => self.alloc(*buffer, *zeroed),
                Op::Declare(register) => self.declare(*register),
                Op::Transfer(transfer) => self.transfer(transfer, count),
                Op::Check(check) => self.check(check),
                Op::If { condition, arms, merges } => self.branch(*condition, arms, merges),
                &Op::For { var, range, ref body, ref folds, backwards, stop } => {
                    self.serial(var, (range, backwards, stop), body, folds)
                }
                Op::Sweep(sweep) => self.sweep(sweep),
                Op::Sync => self.line("team.sync();"),
            }
        }
    }

    fn branch(&mut self, condition: Value, arms: &[Vec<Op>; 2], merges: &[Merge]) {
        for merge in merges {
            let (ty, name) = (self.names.type_of(merge.result), self.names.value(merge.result));
            self.line(format!("{ty} {name};"));
        }
        let condition = self.bare(condition);
        self.open(format!("if ({condition})"));
        for (side, arm) in arms.iter().enumerate() {
            if side == 1 && !(arm.is_empty() && merges.is_empty()) {
                self.depth -= 1;
                self.open("} else");
            }
            self.ops(arm, "");
            for merge in merges {
                let (result, from) = (self.names.value(merge.result), self.bare(merge.from[side]));
                self.line(format!("{result} = {from};"));
            }
        }
        self.close();
    }

    fn check(&mut self, check: &Check) {
        let holds = self.names.value(check.holds);
        let values: String =
            check.values.iter().map(|&value| format!(", {}", self.bare(value))).collect();
        let fault = format!("{}{values}", check.fault.index());
        self.open(format!("if (!{holds})"));
        if let Some(Exit { failure, counter, label }) = &self.sweep {
            let lines = [format!("{failure}.note({counter}, {fault});"), format!("goto {label};")];
            lines.iter().for_each(|line| self.line(line));
        } else {
            let position = match &self.kernel.fault_order {
                Some(order) => {
                    let strides = self.strides(order, |writer, size| writer.names.extent(size));
                    format!("op::offset<i64>({strides})")
                }
                None => "position".to_owned(),
            };
            let guard = if self.kernel.has_teams() { "if (team.leads()) " } else { "" };
            self.line(format!("{guard}launch.refuse({position}, {fault});"));
            self.line("goto done;");
        }
        self.close();
    }

    /// Declares the state of each fold, and returns their names.
    fn start_folds(&mut self, folds: &[Fold]) -> Vec<String> {
        let mut states = Vec::new();
        for fold in folds {
            let monoid = format!("{:?}", fold.monoid);
            let name = self.names.fresh(&monoid.to_lowercase());
            let ty = self.names.type_of(fold.term);
            self.line(format!("op::Fold<op::{monoid}, {ty}> {name};"));
            states.push(name);
        }
        states
    }

    fn add_terms(&mut self, folds: &[Fold], states: &[String], var: Value) {
        for (fold, state) in folds.iter().zip(states) {
            let mut operands = self.bare(fold.term);
            if matches!(fold.monoid, Monoid::ArgMax | Monoid::ArgMin) {
                operands = format!("{operands}, {}", self.names.value(var));
            }
            self.line(format!("{state}.add({operands});"));
        }
    }

    fn end_folds(&mut self, folds: &[Fold], states: &[String], team: &str) {
        for (fold, state) in folds.iter().zip(states) {
            self.declare_value(fold.result, &format!("{state}.result({team})"));
        }
    }

    /// The states of the sums that may round, which take their terms in runs.
    fn rounding_sums(&self, folds: &[Fold], states: &[String]) -> Vec<String> {
        let rounds = |fold: &Fold| {
            fold.monoid == Monoid::Sum && self.func.signature.may_be_float(self.func[fold.term].ty)
        };
        let sums = folds.iter().zip(states).filter(|(fold, _)| rounds(fold));
        sums.map(|(_, state)| state.clone()).collect()
    }

    fn count(&mut self, counter: &Counter, sums: &[String], body: impl FnOnce(&mut Self)) {
        let Counter { ty, name, start, end, step, pragma } = *counter;
        let (mut first, mut last) = (start.to_owned(), end.to_owned());
        if !sums.is_empty() {
            (first, last) = (self.names.fresh("run"), self.names.fresh("run_end"));
            self.open(format!(
                "for ({ty} {first} = {start}, {last}; {first} < {end}; {first} = {last})"
            ));
            self.line(format!("{last} = op::run_end<{ty}>({first}, {end}, {step});"));
        }
        pragma.inspect(|pragma| self.line(pragma));
        self.open(format!("for ({ty} {name} = {first}; {name} < {last}; {name} += {step})"));
        body(self);
        self.close();
        if !sums.is_empty() {
            sums.iter().for_each(|sum| self.line(format!("{sum}.end_run();")));
            self.close();
        }
    }

    fn serial(
        &mut self,
        var: Value,
        (range, backwards, stop): (Range, bool, Option<Value>),
        body: &[Op],
        folds: &[Fold],
    ) {
        let states = self.start_folds(folds);
        let (ty, start, end) = match range {
            Range::Over(extent) => {
                ("Index", "0".to_owned(), format!("Index({})", self.names.extent(extent)))
            }
            Range::Span(start, end) => ("i64", self.names.value(start), self.names.value(end)),
        };
        let name = self.names.fresh("step");
        let counter =
            Counter { ty, name: &name, start: &start, end: &end, step: "1", pragma: None };
        let sums = match range {
            Range::Over(Extent::Literal(..=RUN)) => Vec::new(),
            _ => self.rounding_sums(folds, &states),
        };
        self.count(&counter, &sums, |writer| {
            let mirrored = format!("{end} - 1 - ({name} - {start})");
            writer.bind(var, if backwards { &mirrored } else { &name });
            writer.ops(body, "");
            writer.add_terms(folds, &states, var);
            if let Some(stop) = stop {
                let stop = writer.bare(stop);
                writer.line(format!("if ({stop}) break;"));
            }
        });
        self.end_folds(folds, &states, "");
    }

    fn sweep(&mut self, sweep: &Sweep) {
        let in_team = self.kernel.has_teams();
        let states = self.start_folds(&sweep.folds);
        let (ty, length) = match sweep.range {
            Range::Over(extent) => ("Index", self.names.extent(extent)),
            Range::Span(start, end) => {
                let (name, start, end) =
                    (self.names.fresh("length"), self.bare(start), self.bare(end));
                self.line(format!("const i64 {name} = op::length({start}, {end});"));
                ("i64", name)
            }
        };
        let line = match sweep.packing {
            Packing::One => length.clone(),
            _ => format!("op::packs({length}, WIDTH)"),
        };
        let (packs, mut product) =
            (self.names.fresh("packs"), self.product(&sweep.outer, Some(&line)));
        if let Some((_, across)) = sweep.across {
            product += &format!(" * op::packs({}, {PATCH}) * {PATCH}", self.names.extent(across));
        }
        let share = if in_team { format!("team.has_row ? {product} : 0") } else { product };
        self.line(format!("const {ty} {packs} = {share};"));

        let name = if in_team { self.names.fresh("pack") } else { "position".to_owned() };
        if in_team {
            self.sweep = self.open_exit(sweep, &name);
        }
        let pack = |writer: &mut Self| {
            let along = match sweep.across {
                Some(across) => writer.patch(&name, &sweep.outer, across, &line),
                None => writer.coordinates(&name, &sweep.outer, Some(&line)),
            };
            writer.elements(sweep, &along, &length, &states);
        };
        if sweep.packing == Packing::Held {
            self.line("#pragma unroll");
            self.open("for (int slot = 0; slot < SLOTS; ++slot)");
            self.line(format!("const Index {name} = team.lane + slot * team.size;"));
            self.line(format!("if ({name} >= {packs}) break;"));
            pack(self);
            self.close();
        } else {
            let (start, step) = if in_team {
                ("team.lane", "team.size")
            } else {
                ("op::thread()", "op::threads()")
            };
            let mut size = 0;
            for_each_op(&sweep.body, &mut |_| size += 1);
            let unrolls = in_team && size <= UNROLLED_OPS && !has_loop(&sweep.body);
            let pragma = Some(if unrolls { "#pragma unroll 4" } else { "#pragma unroll 1" });
            let counter = Counter { ty, name: &name, start, end: &packs, step, pragma };
            self.count(&counter, &self.rounding_sums(&sweep.folds, &states), pack);
        }
        if let Some(Exit { failure, label, .. }) = self.sweep.take() {
            self.line(format!("{label}:"));
            self.line(format!("if ({failure}.report(team, launch, position)) goto done;"));
        }
        self.end_folds(&sweep.folds, &states, "team");
    }

    /// Declares room for a thread's failed check, if the sweep has checks.
    fn open_exit(&mut self, sweep: &Sweep, counter: &str) -> Option<Exit> {
        let mut most_values = None;
        for ops in [&sweep.before, &sweep.body] {
            for_each_op(ops, &mut |op| {
                if let Op::Check(check) = op {
                    most_values = most_values.max(Some(check.values.len()));
                }
            });
        }
        let (values, failure) = (most_values?, self.names.fresh("failure"));
        self.line(format!("op::Failure<{values}> {failure};"));
        Some(Exit { failure, counter: counter.to_owned(), label: self.names.fresh("swept") })
    }

    /// The work of one pack, which is number `along` of its line.
    fn elements(&mut self, sweep: &Sweep, along: &str, length: &str, states: &[String]) {
        let start = match sweep.range {
            Range::Span(start, _) => format!("{} + ", self.names.value(start)),
            Range::Over(_) => String::new(),
        };
        if sweep.packing == Packing::One {
            self.bind(sweep.var, &format!("{start}{along}"));
            self.ops(&sweep.body, "");
            return self.add_terms(&sweep.folds, states, sweep.var);
        }
        if [sweep.first, sweep.var].iter().any(|value| self.use_counts.contains_key(value)) {
            self.declare_value(sweep.first, &format!("{start}{along} * WIDTH"));
        }
        let mut count = "WIDTH".to_owned();
        if sweep.packing == Packing::Ragged {
            count = self.names.fresh("count");
            self.line(format!("const int {count} = op::pack_length<WIDTH>({along}, {length});"));
        }
        self.ops(&sweep.before, &count);
        if !sweep.body.is_empty() || !sweep.folds.is_empty() {
            self.line("#pragma unroll");
            self.open("for (int j = 0; j < WIDTH; ++j)");
            if sweep.packing == Packing::Ragged && !sweep.only_fills_packs() {
                self.line(format!("if (j >= {count}) break;"));
            }
            let first = self.names.value(sweep.first);
            self.bind(sweep.var, &format!("{first} + j"));
            self.ops(&sweep.body, "");
            self.add_terms(&sweep.folds, states, sweep.var);
            self.close();
        }
        self.ops(&sweep.after, &count);
    }
}

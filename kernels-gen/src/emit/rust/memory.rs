//! Loads and stores in a kernel, by how their lanes lie in memory.

use super::code::{Code, Form};
use crate::ir::{
    BufferId, Expr, Extent, Literal, Loop, Needs, Role, Stmt, Store, Table, Value, Write, any_stmt,
    routes,
};
use crate::plan::Argument;
use crate::schedule::analysis::{Stride, is_streamable};
use crate::schedule::cpu::LONGEST_ROW;

/// Where the lanes of one access are.
enum Lanes {
    /// There is only one.
    Single,
    Adjacent,
    /// Each has its own short row, of which this is the column.
    Rows {
        length: i64,
        column: i64,
    },
    /// Adjacent if this is 1, and all in one place if it is 0.
    AdjacentOrSame(String),
    Strided(String),
    /// At these offsets.
    Scattered(String),
}

impl Code<'_> {
    fn axis_size(&self, buffer: BufferId, axis: usize, index: &[Value]) -> String {
        match self.func[buffer].shape[axis] {
            Extent::Broadcast(_) => self.argument(Argument::BroadcastSize(buffer, axis)),
            extent @ Extent::Axis(each) if self.func.is_ragged(extent) => {
                format!(
                    "element({}, {}).read()",
                    self.argument(Argument::Table(Table::ItemSizes(each))),
                    self.plain(index[0])
                )
            }
            extent => self.size(extent),
        }
    }

    /// The row-major sum of what `part` gives for each position of an index.
    fn offset(&self, buffer: BufferId, index: &[Value], part: impl Fn(usize) -> String) -> String {
        (usize::from(self.func.is_list(buffer))..index.len()).fold("0".to_owned(), |outer, axis| {
            match &*outer {
                "0" | "0i64" => part(axis),
                _ => {
                    format!("at({outer}, {}, {})", self.axis_size(buffer, axis, index), part(axis))
                }
            }
        })
    }

    /// The address of the first lane, with the positions that `skip` picks taken as 0.
    pub fn address(
        &self,
        buffer: BufferId,
        index: &[Value],
        skip: impl Fn(usize) -> bool,
    ) -> String {
        let mut start = self.argument(Argument::Buffer(buffer));
        if self.func.is_list(buffer) {
            start = format!("element({start}, {}).read()", self.plain(index[0]));
        }
        format!(
            "element({start}, {})",
            self.offset(buffer, index, |axis| if skip(axis) {
                "0".to_owned()
            } else {
                self.plain(index[axis])
            })
        )
    }

    fn lanes_of(&self, buffer: BufferId, index: &[Value]) -> (Lanes, String) {
        let Some((variation, _)) = &self.lanes else {
            return (Lanes::Single, self.address(buffer, index, |_| false));
        };
        let last = index.len().wrapping_sub(1);
        let column = index.last().and_then(|position| match self.definitions.get(position) {
            Some(Expr::Literal(Literal::Int(column))) => Some(*column),
            _ => None,
        });
        let lanes = match (variation.access_stride(self.func, buffer, index), column) {
            (Stride::Literal(0), _) => Lanes::Single,
            (Stride::Literal(1), _) => Lanes::Adjacent,
            (Stride::Literal(length @ 2..=LONGEST_ROW), Some(column))
                if self.func[buffer].shape[last] == Extent::Literal(length) =>
            {
                return (
                    Lanes::Rows { length, column },
                    self.address(buffer, index, |axis| axis == last),
                );
            }
            (Stride::Value(step), _)
                if matches!(self.func[buffer].shape[last], Extent::Broadcast(_)) =>
            {
                Lanes::AdjacentOrSame(self.plain(step))
            }
            (Stride::Irregular, _) => {
                let varying = (0..index.len()).filter(|&axis| self.varies(index[axis]));
                let terms = varying.map(|axis| {
                    let position = self.get(index[axis], Form::Lanes);
                    match &*self.offset(buffer, index, |other| u8::from(other == axis).to_string())
                    {
                        "1" => position,
                        stride => format!("{position}.mul(V::<S, i64>::int({stride}))"),
                    }
                });
                let offsets = terms.reduce(|a, b| format!("{a}.add({b})")).unwrap_or_default();
                return (
                    Lanes::Scattered(offsets),
                    self.address(buffer, index, |axis| self.varies(index[axis])),
                );
            }
            _ => Lanes::Strided(self.offset(buffer, index, |axis| self.step(index[axis]))),
        };
        (lanes, self.address(buffer, index, |_| false))
    }

    pub fn load(&mut self, buffer: BufferId, index: &[Value], form: Form) -> String {
        let ty = self.func[buffer].ty;
        let (vector, active) = (self.vector_type(Form::Lanes, ty), self.active());
        let (lanes, address) = self.lanes_of(buffer, index);
        match lanes {
            Lanes::Single => {
                let conversion = match form {
                    Form::Plain => ".get()",
                    Form::Lanes => ".splat::<S>()",
                    _ => "",
                };
                format!("{}::load({address}, All){conversion}", self.vector_type(Form::One, ty))
            }
            Lanes::Adjacent => format!("{vector}::load({address}, {active})"),
            Lanes::AdjacentOrSame(step) => {
                format!("{vector}::load_or_splat({address}, {step}, {active})")
            }
            Lanes::Strided(stride) => {
                format!("{vector}::load_strided({address}, {stride}, {active})")
            }
            Lanes::Scattered(offsets) => {
                format!("{vector}::gather({address}, {offsets}, {active})")
            }
            Lanes::Rows { length, column } => {
                let row = &index[..index.len() - 1];
                let known = self
                    .rows
                    .iter()
                    .find(|(own, own_row, _)| *own == buffer && own_row == row)
                    .map(|(.., name)| name.clone());
                let name = known.unwrap_or_else(|| {
                    let name = self.fresh(&format!("{}_rows", self.func[buffer].name));
                    self.line(format!(
                        "let {name} = {vector}::load_rows::<{length}>({address}, {active});"
                    ));
                    self.rows.push((buffer, row.to_vec(), name.clone()));
                    name
                });
                format!("{name}[{column}]")
            }
        }
    }

    /// `block` is where the store stands, so that the stores of a whole row can become one.
    pub fn store(&mut self, store: &Store, block: &[Stmt]) {
        let ty = self.func[store.buffer].ty;
        let (lanes, address) = self.lanes_of(store.buffer, &store.index);
        let (vector, active, value) =
            (self.vector_type(Form::Lanes, ty), self.active(), self.get(store.value, Form::Lanes));
        let combine = match store.write {
            Write::Once | Write::Last => None,
            Write::Add => Some("add"),
            Write::Max => Some("max"),
            Write::Min => Some("min"),
        };
        let updated = |old: String, new: &str| {
            combine.map_or_else(|| new.to_owned(), |combine| format!("{old}.{combine}({new})"))
        };
        let one = self.vector_type(Form::One, ty);
        let by_lane = |place: String| {
            let new = updated(format!("{one}::load({place}, All)"), &format!("{value}.lane(lane)"));
            let lanes = format!("LanesOf(Active::<S>::mask({active}).bits())");
            format!("for lane in {lanes} {{ {new}.store({place}, All); }}")
        };
        let source = self.moved_from(store).unwrap_or_default();
        let line = match lanes {
            Lanes::Single if self.lanes.is_none() => {
                format!(
                    "{}.store({address}, All);",
                    updated(
                        format!("{one}::load({address}, All)"),
                        &self.get(store.value, Form::One)
                    )
                )
            }
            Lanes::Single => by_lane(address),
            // A load of what was just stored in parts would have to wait for the cache.
            Lanes::Adjacent
                if self.padded.contains(&store.buffer) && active == "active" && !self.has_head =>
            {
                let new = updated(format!("{vector}::load({address}, {active})"), &value);
                format!("{new}.store({address}, All);")
            }
            Lanes::Adjacent if !source.is_empty() => {
                let streams = self.streams.filter(|_| self.func.may_stream(store.buffer));
                let streams = streams.map_or_else(|| "false".to_owned(), |it| self.plain(it));
                format!("{value}.put_loaded({source}, {address}, {active}, {streams});")
            }
            Lanes::Adjacent => match self
                .streams
                .filter(|_| combine.is_none() && self.func.may_stream(store.buffer))
            {
                Some(streams) => {
                    format!("{value}.put({address}, {active}, {});", self.plain(streams))
                }
                None => format!(
                    "{}.store({address}, {active});",
                    updated(format!("{vector}::load({address}, {active})"), &value)
                ),
            },
            Lanes::Rows { length, column } => match self.whole_row(store, block, length) {
                Some((row, is_last)) => {
                    let parts = row.iter().enumerate().map(|(at, &value)| {
                        updated(format!("old[{at}]"), &self.get(value, Form::Lanes))
                    });
                    let old = combine.map_or_else(String::new, |_| {
                        format!("let old = {vector}::load_rows::<{length}>({address}, {active}); ")
                    });
                    if !is_last {
                        return;
                    }
                    format!(
                        "{{ {old}{vector}::store_rows::<{length}>([{}], {address}, {active}); }}",
                        parts.collect::<Vec<_>>().join(", ")
                    )
                }
                None => {
                    let place = format!("element({address}, {column}), {length}, {active}");
                    format!(
                        "{}.store_strided({place});",
                        updated(format!("{vector}::load_strided({place})"), &value)
                    )
                }
            },
            // A stride that only the call gives may be 0, and then the lanes must take turns.
            Lanes::Strided(stride) | Lanes::AdjacentOrSame(stride) => match combine {
                None => format!("{value}.store_strided({address}, {stride}, {active});"),
                Some(_) => format!(
                    "if {stride} == 1 {{ {}.store({address}, {active}); }} else {{ {} }}",
                    updated(format!("{vector}::load({address}, {active})"), &value),
                    by_lane(format!("element({address}, at(lane as i64, {stride}, 0))"))
                ),
            },
            Lanes::Scattered(offsets) => match combine {
                None => format!("{value}.scatter({address}, {offsets}, {active});"),
                Some(_) => by_lane(format!("element({address}, {offsets}.lane(lane).get())")),
            },
        };
        self.line(line);
    }

    /// The address that a store's value was loaded from, if that is an input of the same stored type.
    fn moved_from(&self, store: &Store) -> Option<String> {
        let Expr::Load(from, index) = self.definitions.get(&store.value)? else { return None };
        let (source, target) = (&self.func[*from], &self.func[store.buffer]);
        let updates = self.func.signature.outputs.iter().any(|output| output.updates.is_some());
        let is_move = matches!(source.role, Role::Input(_) | Role::Seed(_))
            && target.role.is_external()
            && (source.ty, store.write, updates) == (target.ty, Write::Once, false);
        let (lanes, address) = is_move.then(|| self.lanes_of(*from, index))?;
        matches!(lanes, Lanes::Adjacent).then_some(address)
    }

    /// How many positions a vector loop takes first, so that its streamed stores are aligned. A loop
    /// with a fold starts where it does, since the order of a sum must not depend on an address.
    pub fn head_length(&mut self, each: &Loop) -> Option<String> {
        let streams = self.streams.filter(|_| each.folds.is_empty())?;
        let is_streamed = |stmt: &Stmt| is_streamable(self.func, stmt);
        let first = routes(&each.body, is_streamed).into_iter().next()?;
        let store = first.store().filter(|_| first.loops().next().is_none())?;
        if self.lanes.as_ref()?.0.access_stride(self.func, store.buffer, &store.index)
            != Stride::Literal(1)
        {
            return None;
        }
        // The index is computed once more, at the loop's first position.
        let indexing = Needs::of(store.index.iter().copied()).slice(&each.body);
        let is_arithmetic =
            |stmt: &Stmt| matches!(stmt, Stmt::Let(_, Expr::Prim(..) | Expr::Literal(_)));
        if !indexing.iter().all(is_arithmetic) {
            return None;
        }
        let (outside, lanes) = (std::mem::take(&mut self.text), self.lanes.take());
        self.line(format!("{{ let {} = ({}).start;", self.plain(each.var), self.range(each.range)));
        self.block(&indexing);
        self.line(format!(
            "unaligned::<S, _>({}, {}) }}",
            self.address(store.buffer, &store.index, |_| false),
            self.plain(streams)
        ));
        self.lanes = lanes;
        Some(std::mem::replace(&mut self.text, outside))
    }

    pub fn fetch_ahead(&mut self, each: &Loop) {
        let is_vector = self.vector_loops.contains(&each.var);
        for fetch in self.fetches.iter().filter(|fetch| is_vector && fetch.during == each.var) {
            let range = self.range(each.range);
            let length = || format!("({range}).end - ({range}).start");
            let ahead = fetch.ahead.map_or_else(length, |ahead| self.plain(ahead));
            let address = self.address(fetch.buffer, &fetch.index, |_| false);
            let call = format!("prefetch_far(element({address}, {ahead}));");
            let is_result = any_stmt(&each.body, &mut |stmt| {
                stmt.written() == Some(fetch.buffer) && is_streamable(self.func, stmt)
            });
            // A streamed store would first have to evict the line.
            match self.streams.filter(|_| is_result) {
                Some(streams) => self.line(format!("if !{} {{ {call} }}", self.plain(streams))),
                None => self.line(call),
            }
        }
    }

    /// The value of each column, if `block` stores each once, and whether `store` is the last of them.
    fn whole_row(&self, store: &Store, block: &[Stmt], length: i64) -> Option<(Vec<Value>, bool)> {
        let (variation, _) = self.lanes.as_ref()?;
        let last = store.index.len() - 1;
        let row: Vec<_> = block
            .iter()
            .filter_map(|stmt| match stmt {
                Stmt::Store(other)
                    if other.buffer == store.buffer
                        && other.index[..last] == store.index[..last] =>
                {
                    Some(other)
                }
                _ => None,
            })
            .collect();
        let column = |at: i64| {
            row.iter().find(|other| {
                other.write == store.write && variation.literal(other.index[last]) == Some(at)
            })
        };
        let values = (0..length).map(|at| Some(column(at)?.value)).collect::<Option<Vec<_>>>()?;
        (row.len() == values.len())
            .then(|| (values, row.last().is_some_and(|&other| std::ptr::eq(other, store))))
    }
}

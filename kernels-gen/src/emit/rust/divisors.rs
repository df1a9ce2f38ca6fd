//! A scalar division by something that the host knows becomes a multiplication.

use super::code::Code;
use crate::ir::{Expr, Prim, Stmt, Table, Ty, Value, for_each_stmt};
use crate::plan::Argument;

impl Code<'_> {
    /// Prints the reciprocals of the arguments that the kernel divides by.
    pub fn prepare_divisors(&mut self, arguments: &[Argument]) {
        let (mut lookups, mut divisors) = (Vec::new(), Vec::new());
        for_each_stmt(self.whole, &mut |stmt| match stmt {
            Stmt::Let(value, Expr::Lookup(table, _)) => lookups.push((*value, *table)),
            Stmt::Let(value, Expr::Prim(Prim::Div | Prim::Rem, operands))
                if self.func[*value].ty == Ty::I64 =>
            {
                divisors.push(operands[1]);
            }
            _ => {}
        });
        for &argument in arguments {
            let prepared = match argument {
                Argument::Value(value) if divisors.contains(&value) => {
                    format!("Divisor::new({})", self.plain(value))
                }
                Argument::Table(table @ (Table::GroupSizes(_) | Table::GroupStrides(_)))
                    if lookups.iter().any(|(it, own)| *own == table && divisors.contains(it)) =>
                {
                    format!("Divisor::of_members({})", self.argument(argument))
                }
                _ => continue,
            };
            let name = self.fresh("divisor");
            self.line(format!("let {name} = {prepared};"));
            self.divisors.insert(argument, name);
        }
    }

    pub fn prepared_division(&self, prim: Prim, operands: &[Value]) -> Option<String> {
        let method = match prim {
            Prim::Div => "quotient",
            Prim::Rem => "remainder",
            _ => return None,
        };
        let divisor = match self.definitions.get(&operands[1]) {
            Some(&Expr::Lookup(table, member)) => {
                let members = self.divisors.get(&Argument::Table(table))?;
                format!("Divisor::member(&{members}, {})", self.plain(member))
            }
            _ => self.divisors.get(&Argument::Value(operands[1]))?.clone(),
        };
        Some(format!("{divisor}.{method}({})", self.plain(operands[0])))
    }
}

//! Removes what no output, check or size depends on.

use crate::ir::{Func, Needs, Role};

pub fn remove_dead(func: &mut Func) {
    let is_result = |role| {
        matches!(role, Role::Output(_) | Role::Gradient(_) | Role::Terms(_) | Role::Saved(_))
    };
    let buffers = func.buffer_ids().filter(|&buffer| is_result(func[buffer].role)).collect();
    func.body = Needs { buffers, checks: true, whole: true, ..Needs::default() }.slice(&func.body);
}

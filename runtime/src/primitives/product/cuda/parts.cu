// A thread for each element of the result adds up the parts of its sum, in order.
extern "C" __global__ void sum_parts(const Product args) {
  const u32 columns = args.columns.count, matrix = args.rows.count * columns;
  const u32 count = args.batch.count * matrix, element = op::thread();
  if (element >= count) return;
  op::Pack<Total, 1> sum;
#pragma unroll 8
  for (u32 part = 0; part < u32(args.parts); ++part) {
    sum.update<op::Sum>(0, op::load(args.part_sums + u64(part) * count + element));
  }
  const i64 row = args.at(args.batch, element / matrix).out +
                  args.at(args.rows, element % matrix / columns).out;
  args.put(row + args.at(args.columns, element % columns).out, sum);
}

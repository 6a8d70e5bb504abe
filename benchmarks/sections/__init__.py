"""The benchmark's tables, in the order in which they are run and printed."""

from benchmarks.sections import formats, interfaces, main, ops, scale, shapes, stages, tf_data

SECTIONS = {
    module.SECTION.name: module.SECTION
    for module in (main, interfaces, tf_data, formats, shapes, stages, scale, ops)
}

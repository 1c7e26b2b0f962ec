"""The kind of each attribute. A name means the same for every primitive that has it."""

# Each kind is a method of both the writer and the reader of programs.
ATTRIBUTE_KINDS = {
    name: kind
    for kind, names in {
        "size": ["size"],
        "sizes": ["shape", "starts", "sizes", "before", "after", "count", "area", "kernel"],
        "integer": ["axis", "groups"],
        "integers": ["axes", "perm", "steps", "stride", "dilation"],
        "flag": ["add", "descending", "flush"],
        "number": ["fill"],
        "string": ["operation"],
        "dtype": ["dtype"],
        "array": ["value"],
        "template": ["text"],
        "failure": ["failure"],
        "function": ["function"],
    }.items()
    for name in names
}

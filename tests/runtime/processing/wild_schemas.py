"""Tool schemas as they are really sent, each with arguments to allow and some to forbid."""


def one(schema, allowed, forbidden=..., **root):
    parameters = {"type": "object", "properties": {"a": schema}} | root
    return parameters, {"a": allowed}, None if forbidden is ... else {"a": forbidden}


def text(allowed, forbidden=..., **keywords):
    return one({"type": "string"} | keywords, allowed, forbidden)


def number(allowed, forbidden=..., **keywords):
    return one({"type": "number"} | keywords, allowed, forbidden)


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
NODE_OR_NULL = {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}
LARGEST = 1.7976931348623157e308
WILD = {
    "Go's null for required": one(STRING, "x", 1, required=None),
    "required as a flag": ({"properties": {"a": STRING | {"required": True}}}, {"a": "x"}, {}),
    "PHP's empty object": ({"type": "object", "properties": []}, {}, {"a": 1}),
    "null for properties": one({"type": "object", "properties": None}, {"b": 1}, 1),
    "properties as a list": ({"properties": [{"name": "a", "type": "int"}]}, {"a": 1}, {"a": "x"}),
    "only the properties": ({"a": STRING}, {"a": "x"}, {"a": 1}),
    "a root that is no object": ({"type": "array"}, {}, None),
    "Python's str": one({"type": "str"}, "x", 1),
    "Python's generics": one({"type": "Optional[List[str]]"}, ["x"], "x"),
    "TypeScript's union": one({"type": "string[] | null"}, None, 1),
    "a type alone": one("integer", 1, "x"),
    "an unknown type": one({"type": "Widget"}, [1]),
    "true for a schema": one(True, 1),
    "null for a schema": one(None, 1),
    "a list of types": one({"type": ["string", "null"], "description": None}, None, 1),
    "Gemini's capitals": one({"type": "ARRAY", "items": {"type": "STRING"}}, ["x"], [1]),
    "Gemini's counts": one({"type": "ARRAY", "maxItems": "1"}, [1], [1, 2]),
    "Gemini's enum": one({"type": "INTEGER", "format": "enum", "enum": ["1", "2"]}, 2, 3),
    "nullable": text(None, 1, nullable=True),
    "a nullable enum": text(None, "y", enum=["x"], nullable=True),
    "an enum with a default": one({"type": "integer", "enum": [1, 2], "default": 1}, 2, 3),
    "an empty enum": text("x", 1, enum=[]),
    "an enum of another type": text("1", enum=[1]),
    "the largest double": number(2.5, -1, minimum=0, maximum=LARGEST),
    "the smallest double": number(2.5, "x", minimum=5e-324, exclusiveMaximum=LARGEST),
    "zod's integer": one(INTEGER | {"minimum": -(2**53) + 1, "maximum": 2**53 - 1}, -7, 1.5),
    "Rust's u64": one(INTEGER | {"format": "uint64", "minimum": 0.0, "maximum": 2**64}, 7, -1),
    "draft 4's bounds": number(1, 0, minimum=0, exclusiveMinimum=True),
    "crossed bounds": number(3, "x", minimum=5, maximum=1),
    "a fine step": number(0.07, "x", multipleOf=0.01),
    "Java's longest string": text("x", "", minLength=1, maxLength=2**31 - 1),
    "no null character": text("a\nb", 1, pattern=r"^[^\0]*$"),
    "zod's email": text("a@b.co", 1, format="email", pattern=r"^(?!\.)[\w.]+@[\w.]+$"),
    "a class that only JavaScript reads": text("a-b", 1, pattern=r"^[\w-.]+$"),
    "JavaScript's any character": text("a", 1, pattern="^[^]*$"),
    "a literal brace": text("{a}", 1, pattern="^{.*}$"),
    "a pattern with one anchor": text("https://a.b", "ftp://a", pattern="^https://"),
    "a pattern with none": text("a1b", "ab", pattern="[0-9]"),
    "a pattern beside a length": text("abc", "1", pattern="^[a-z]+$", maxLength=9),
    "a file's URI": text("file:///tmp/a", 1, format="uri"),
    "an unknown format": text("x", 1, format="cuid2"),
    "a tuple": one({"type": "array", "items": [STRING, INTEGER]}, ["x", 1], [1, 1]),
    "no items": one({"type": "array", "items": []}, [1], 1),
    "zod's optional": one({"anyOf": [{"not": {}}, STRING]}, "x"),
    "zod's record": one(
        {"type": "object", "propertyNames": {"pattern": "^b"}, "additionalProperties": INTEGER},
        {"b": 1},
        {"b": "x"},
    ),
    "properties by pattern": one(
        {"type": "object", "patternProperties": {"^b": INTEGER}, "additionalProperties": False},
        {"b": 1},
    ),
    "zod's reference to a sibling": (
        {"properties": {"a": {"type": "int"}, "b": {"$ref": "#/properties/a"}}},
        {"b": 1},
        {"b": "x"},
    ),
    "Pydantic's recursion": one(
        {"$ref": "#/$defs/Node"},
        {"next": {"next": None}},
        {"next": 1},
        **{"$defs": {"Node": {"properties": {"next": NODE_OR_NULL}}}},
    ),
    "a reference to nothing": one({"$ref": "#/components/schemas/Pet"}, {"b": 1}),
    "a reference to the web": one({"$ref": "https://example.com/pet.json"}, 1),
    "a reference to itself": one({"$ref": "#/properties/a"}, 1),
    "an id and an old draft": one(STRING, "x", 1, **{"$id": "a b", "$schema": "draft-03"}),
    "a contradiction": one({"type": "string", "allOf": [INTEGER]}, "x", required=["a"]),
    "branches that overlap": one({"oneOf": [INTEGER, {"type": "number"}]}, 1.5, "x"),
    "no branches": one({"type": "string", "anyOf": []}, "x", 1),
    "a description that is none": one(STRING | {"description": ["a"]}, "x", 1),
}  # fmt: skip

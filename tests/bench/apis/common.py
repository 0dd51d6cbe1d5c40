"""What the requests and answers of all three APIs share."""

SYSTEM = "You are a coding agent. Read a file before you change it, and run the tests afterwards. " * 100
TOOL_NAME = "write_file"
SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "The file's path from the root of the project"},
        "content": {"type": "string", "description": "The whole new text of the file"},
    },
    "required": ["path", "content"],
    "additionalProperties": False,
}
TOOLS = [
    {"name": name, "description": "Writes a file, and replaces any that has the same path. " * 25}
    for name in (TOOL_NAME, *(f"tool_{number}" for number in range(19)))
]
ARGUMENTS = '{"path":"notes.py","content":""}'
OPENAI_MODEL = "gpt-5.2"
OPENAI_HEADERS = {"content-type": "application/json", "authorization": "Bearer dummy"}
CREATED = 1_798_761_600


def text_turns(text):
    return [{"role": role, "content": text} for role in ("assistant", "user")]

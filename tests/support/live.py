"""How the live service's replies have been seen to differ from its reference."""


def rewrite(method, body, *, join_files):
    if "done" in body:
        metadata = {"@type": "type.googleapis.com/google.NobodyKnows", "createTime": "soon"}
        return {"name": body["name"], "done": True, "metadata": metadata}
    programs = body.get("programs") or body.get("alphaEvolvePrograms") or []
    for program in [body] if "/alphaEvolvePrograms/" in body.get("name", "") else programs:
        _rewrite_program(program, join_files)
        if method == "AcquirePrograms":
            del program["state"], program["createTime"]
    body.get("config", {}).get("runSettings", {}).pop("idleTimeout", None)
    return body | {"fieldAddedNextYear": {"any": 1}} if body else body


def _rewrite_program(program, join_files):
    parents = program.get("parentPrograms", [])
    program["parentPrograms"] = [parent.rpartition("/")[2] for parent in parents]
    for each in program.get("evaluation", {}).get("scores", {}).get("scores", []):
        if not each["score"]:
            del each["score"]
    if join_files and parents:
        files = program["content"]["files"]
        program["content"]["files"] = [{"path": files[0]["path"], "content": joined(files)}]


def joined(files):
    labels = {"path": "File", "programLanguage": "Language", "description": "Description"}
    return "\n\n".join(
        "".join(f"{label}: {file[key]}\n" for key, label in labels.items() if file.get(key))
        + f"---\n{file['content']}\n---"
        for file in files
    )

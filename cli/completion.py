"""Generate shell completion from the argument parsers. The shell itself completes paths.

shtab cannot do this: it offers either commands or paths as the first word, and perfdive takes both.
"""

from collections.abc import Iterator

from perfdive.cli.arguments import COMMANDS, build_parser

_BASH_TEMPLATE = """\
_perfdive() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} options
  case ${{COMP_WORDS[1]}} in
{commands}
  esac
  case ${{COMP_WORDS[COMP_CWORD-1]}} in
{choices}
    *) if [[ $word == -* ]]; then
         COMPREPLY=($(compgen -W "$options" -- "$word"))
       elif [[ $COMP_CWORD == 1 && -z $(compgen -f -- "$word") ]]; then
         COMPREPLY=($(compgen -W "{names}" -- "$word"))
       fi ;;
  esac
}}
complete -o default -F _perfdive perfdive"""


def _list_options(command: str | None) -> Iterator[tuple[str, str]]:
    """Yield each long option of `command` with its choices."""
    for action in build_parser(command)._actions:
        if action.option_strings:
            yield action.option_strings[-1], " ".join(action.choices or ())


def render_completion_script(shell: str) -> str:
    commands = (*COMMANDS, None)
    choices = {
        option: values for command in commands[::-1] for option, values in _list_options(command) if values
    }
    if shell == "fish":
        options = sorted({option for command in commands for option, _ in _list_options(command)})
        lines = [f"-n __fish_use_subcommand -a {name} -d '{text}'" for name, text in COMMANDS.items()]
        lines += [
            f"-l {option[2:]}" + (f" -xa '{choices[option]}'" if option in choices else "")
            for option in options
        ]
        return "\n".join(f"complete -c perfdive {line}" for line in lines)
    bash_script = _BASH_TEMPLATE.format(
        commands="\n".join(
            f"    {command or '*'}) options='{' '.join(dict(_list_options(command)))}' ;;"
            for command in commands
        ),
        choices="\n".join(
            f"""    {option}) COMPREPLY=($(compgen -W '{values}' -- "$word")) ;;"""
            for option, values in choices.items()
        ),
        names=" ".join(COMMANDS),
    )
    return f"autoload -U +X bashcompinit && bashcompinit\n{bash_script}" if shell == "zsh" else bash_script

# shellcheck shell=bash
# What the tests of the packages share. Carrying a message needs only bash and the programs under test.

# first_reply FIMS
first_reply() {
    "$1" wait /site/soc --timeout 60s && "$1" request get /site/soc --timeout 60s
}

# start_broker FOLDER_OF_PROGRAMS  For a subshell, at whose end all its jobs are ended.
start_broker() {
    coproc "$1/fims_server" --workers 1 2>&1
    trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
    grep -q -m 1 'listening on' <&"${COPROC[0]}"
}

# carry_a_message FOLDER_OF_PROGRAMS [COMMAND...]  The command must publish its last argument on /a.
carry_a_message() (
    local programs=$1
    shift
    start_broker "$programs"
    "$programs/fims_echo" -u /site/soc -b 87 2>/dev/null &
    [[ $(first_reply "$programs/fims") == 87 && $("$programs/fims_send" -m get -u /site/soc -r /me) == 87 ]]
    if (($# > 0)); then
        exec 3< <("$programs/fims" listen /a --group site --count 1 --duration 60s)
        "$programs/fims" wait /a --timeout 60s
        "$@" through-the-library
        [[ $(cat <&3) == *': through-the-library' ]]
    fi
    echo "The programs in $programs carry a message${1:+, also from ${*: -1}}."
)

# run_the_python_example FOLDER_OF_PROGRAMS  The README's, from its broker on, in a folder that has its venv.
run_the_python_example() (
    readme() { manual_block README.md 'One program in three languages' "$@"; }
    readme python >commissioning.py
    # What it would install is there already.
    { echo 'cargo() { :; }' && readme sh 1 && readme sh 2 | tail -n 1 | sed 's/.*/head -n 2 <(&) >heard/'; } >example.sh
    # No process outlasts the namespace.
    PATH=$1:$PATH PYTHONUNBUFFERED=1 timeout 120 unshare --pid --fork --kill-child bash -e example.sh
    [[ $(<heard) == $'87\n/components/ess_1/active_power 500' ]]
    echo "The README's Python example runs with the programs in $1."
)

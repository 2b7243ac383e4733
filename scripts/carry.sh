# shellcheck shell=bash
# What the tests of the packages share. It needs nothing but bash and the programs under test.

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
        exec 3< <("$programs/fims" listen /a --count 1 --duration 60s)
        "$programs/fims" wait /a --timeout 60s
        "$@" through-the-library
        [[ $(cat <&3) == *': through-the-library' ]]
    fi
    echo "The programs in $programs carry a message${1:+, also from a C++ program}."
)

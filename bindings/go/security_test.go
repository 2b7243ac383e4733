package fims

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestRustAndGoOpenEachOthersBodies(t *testing.T) {
	for _, variable := range []string{"FIMS_KEY_FILE", "FIMS_LEGACY_KEY_FILE"} {
		t.Run(variable, func(t *testing.T) {
			setenv(t, variable, privateFile(t, testKey))
			b := startBroker(t)
			p := join(t, "p", "/a")
			equal(t, p.Has_aes_encryption(), true)
			go p.echo()
			for _, body := range []string{"", "1", strings.Repeat("1", 16), strings.Repeat("1", 5000)} {
				equal(t, b.fims("request", "set", "/a", body), body)
			}
			largest := make([]byte, p.GetMaxDatalen()-uint32(len("123456789012set/ap")))
			fails(t, errorOf(p.SendRaw(FimsMsgRaw{Method: "set", Uri: "/a", Body: largest})), "the limit")
		})
	}
}

func TestAPlainBodyAndARepeatedCommandAreRefused(t *testing.T) {
	startBroker(t)
	recorder := join(t, "recorder", "/a")
	setenv(t, "FIMS_KEY_FILE", privateFile(t, testKey))
	sender, p := join(t, "sender"), join(t, "p", "/a")
	sender.say("set", "/a", "command")
	sender.say("pub", "/a", "value")
	for n := 0; n < 2; n++ {
		sealed, err := recorder.ReceiveRaw()
		must(t, err)
		equal(t, strings.HasPrefix(string(sealed.Body), sealMagic), true)
		recorder.flush()
		must(t, errorOf(recorder.SendRaw(sealed)))
	}
	recorder.say("set", "/a", "plain")
	recorder.flush()
	sender.say("set", "/a", "")
	p.hears("command", "value", "value", "")
	p.awaitNotice(NoticeSkipped, "repeats a command")
	p.awaitNotice(NoticeSkipped, "is not sealed")
}

func TestASealerDrawsANewNameBeforeItsCountRepeats(t *testing.T) {
	s, m := sealer{key: testKeys(t)[0]}, &FimsMsgRaw{Method: "pub"}
	first, _ := s.seal(nil, m)
	s.count, s.blocksLeft = 1<<32-1, 1
	last, _ := s.seal(nil, m)
	fresh, _ := s.seal(nil, m)
	equal(t, last[:preambleBytes], append(first[:countAt], 255, 255, 255, 255))
	equal(t, string(fresh[saltAt:markAt]) != string(last[saltAt:markAt]) && s.count == 1, true)
}

func TestTheGuardRefusesWhatItCannotRuleOut(t *testing.T) {
	const start, hour = 17000000000, 36000
	var host, uptime int64 = start, 0
	g := newReplayGuard()
	g.origin, g.clocks = start, func() (int64, int64) { return host + uptime, uptime }
	for _, verdict := range []error{nil, errRepeated} {
		for _, count := range []uint32{5, 1<<32 - 1, 1023, 1024, 69} {
			equal(t, []error{g.admit(1, count, start-20), g.admit(2, count, untimed)}, []error{verdict, verdict})
		}
	}
	equal(t, g.admit(1, 0, start-21), errTooOld)
	for sender, step := range []int64{-hour, 2 * hour} {
		host += step
		equal(t, []error{g.admit(3, uint32(sender), host), g.admit(4, 0, host-21)}, []error{nil, errTooOld})
	}

	// A sender whose clock is far ahead shuts nobody out.
	for sender := uint64(10); sender < 2*runsMax; sender++ {
		uptime = int64(sender / 10)
		must(t, g.admit(sender, 0, host+uptime))
		must(t, g.admit(sender<<32, 0, host+99*hour))
	}
	equal(t, len(g.runs) < runsMax, true)
	for sender := uint64(10); sender < 2*runsMax; sender++ {
		equal(t, g.admit(sender, 0, host+int64(sender/10)) != nil, true)
	}
}

func TestAKeyFileThatCannotBeUsedIsNamedWithTheCause(t *testing.T) {
	public := privateFile(t, testKey)
	must(t, os.Chmod(public, 0o644))
	for file, cause := range map[string]string{
		public: "chmod o=", public + ".none": "no such file", "/dev/zero": "over 4096 bytes", folder(t): "directory",
		privateFile(t, "\n"+testKey[1:]): "line 2 has 63 characters", privateFile(t, "\u200b"+testKey): "U+200B",
	} {
		setenv(t, "FIMS_KEY_FILE", file)
		fails(t, errorOf(Connect("p")), cause)
		fails(t, errorOf(Connect("p")), file)
	}
	setenv(t, "FIMS_LEGACY_KEY_FILE", public)
	fails(t, errorOf(Connect("p")), "both a key file")

	top := folder(t)
	must(t, os.Symlink("nowhere", top+"/link"))
	equal(t, []bool{mayExist(public), mayExist(top + "/link/a/b"), mayExist(top + "/a/b")}, []bool{true, true, false})
}

func TestALegacyKeyThatTheBrokerLacksIsNamed(t *testing.T) {
	ours, theirs := privateFile(t, testKey), privateFile(t, testKey[1:])
	for cause, files := range map[string][]string{
		"the broker none": {"", ours}, "the broker has another": {theirs, ours}, "this program has none": {theirs, ""},
	} {
		setenv(t, "FIMS_LEGACY_KEY_FILE", files[0])
		startBroker(t)
		setenv(t, "FIMS_LEGACY_KEY_FILE", files[1])
		fails(t, errorOf(Configure("p", "/a")), cause)
	}
}

func TestAStrangersServerIsRefusedWhereAnyoneCouldHaveStartedIt(t *testing.T) {
	top, stranger := folder(t), uint32(os.Geteuid()+1)
	must(t, os.Mkdir(top+"/open", 0o700))
	must(t, syscall.Chmod(top+"/open", 0o1777))
	for link, target := range map[string]string{"/link": "open/socket", "/open/link": "../socket", "/loop": "loop"} {
		must(t, os.Symlink(target, top+link))
	}
	for _, path := range []string{"/socket", "/open/socket"} {
		must(t, syscall.Mknod(top+path, syscall.S_IFSOCK|0o600, 0))
	}
	must(t, checkServersUser(stranger, top+"/socket"))
	must(t, checkServersUser(0, top+"/open/socket"))
	for _, path := range []string{"/open/socket", "/link", "/open/link"} {
		fails(t, checkServersUser(stranger, top+path), os.ErrPermission)
	}
	fails(t, checkServersUser(stranger, top+"/loop"), syscall.ELOOP)

	if err := os.Chown(top+"/open/socket", int(stranger), os.Getegid()); err != nil && os.Getenv("CI") == "" {
		t.Skip("only root can give a socket to another user")
	}
	must(t, checkServersUser(stranger, top+"/open/socket"))
	must(t, os.Chown(top+"/open/socket", int(stranger), 54321))
	fails(t, checkServersUser(stranger, top+"/open/socket"), os.ErrPermission)
}

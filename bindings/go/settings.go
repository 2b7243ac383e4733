package fims

import (
	"fmt"
	"io"
	"io/ioutil"
	"os"
	"path/filepath"
	"strings"
)

const (
	defaultSocket        = "/tmp/FlexGen_FIMS_Server.socket"
	defaultLegacyKeyFile = "/usr/local/etc/config/fims_aes"
	keyFileBytesMax      = 4096
)

// Settings are what Connect has read from the environment.
type settings struct {
	name       string
	socketPath string
	wantsLane  bool
	reconnects bool
	// At most one of these is set.
	keys      []*siteKey
	legacyKey *legacyKey
}

func readSettings(name string) (*settings, error) {
	s := &settings{
		name:       name,
		socketPath: os.Getenv("FIMS_SOCKET"),
		wantsLane:  !isOneOf("FIMS_LANE", "off", "0", "no", "false"),
		reconnects: isOneOf("FIMS_RECONNECT", "on", "1", "yes", "true"),
	}
	if s.socketPath == "" {
		s.socketPath = defaultSocket
	}
	keyFile := os.Getenv("FIMS_KEY_FILE")
	legacyKeyFile, isNamed := os.LookupEnv("FIMS_LEGACY_KEY_FILE")
	if !isNamed && mayExist(defaultLegacyKeyFile) {
		legacyKeyFile = defaultLegacyKeyFile
	}
	var err error
	switch {
	case keyFile != "" && legacyKeyFile != "":
		return nil, fmt.Errorf("fims: there is both a key file, %s, and a legacy key file, %s, but a bus uses one "+
			"scheme at a time; set FIMS_KEY_FILE or FIMS_LEGACY_KEY_FILE to nothing", keyFile, legacyKeyFile)
	case keyFile != "":
		s.keys, err = readKeys(keyFile)
	case legacyKeyFile != "":
		s.legacyKey, err = readLegacyKey(legacyKeyFile)
	}
	if err != nil {
		return nil, fmt.Errorf("fims: cannot use the key file %s: %w", keyFile+legacyKeyFile, err)
	}
	return s, nil
}

func isOneOf(variable string, values ...string) bool {
	for _, value := range values {
		if strings.EqualFold(os.Getenv(variable), value) {
			return true
		}
	}
	return false
}

// mayExist is also true of a file that cannot be reached, or lies behind a link to nowhere. To take
// that for absent would turn encryption off in silence.
func mayExist(path string) bool {
	if _, err := os.Lstat(path); !os.IsNotExist(err) {
		return true
	}
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Lstat(path); err == nil {
			_, err = os.Stat(path)
			return err != nil
		}
	}
	return false
}

func readKeys(path string) ([]*siteKey, error) {
	contents, mode, err := readStart(path, keyFileBytesMax+1)
	switch {
	case err != nil:
		return nil, err
	case mode.IsRegular() && mode&0o004 != 0:
		return nil, fmt.Errorf("every user can read it; run: chmod o= '%s'", strings.ReplaceAll(path, "'", `'\''`))
	case len(contents) > keyFileBytesMax:
		return nil, fmt.Errorf("it is over %d bytes long", keyFileBytesMax)
	}
	return parseKeys(contents)
}

func readLegacyKey(path string) (*legacyKey, error) {
	contents, _, err := readStart(path, legacyKeyBytes)
	if err != nil {
		return nil, err
	}
	if len(contents) < legacyKeyBytes {
		standardError.print(Notice{Kind: NoticeWarning, Count: 1, Text: "the key file " + path + " is shorter than " +
			"31 bytes; the original's programs read past its end, and may arrive at another key"})
	}
	return newLegacyKey(contents), nil
}

func readStart(path string, bytesMax int64) ([]byte, os.FileMode, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	contents, err := ioutil.ReadAll(io.LimitReader(file, bytesMax))
	return contents, info.Mode(), err
}

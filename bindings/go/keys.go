package fims

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const keyBytes = 32

type siteKey struct {
	id     [4]byte
	secret []byte
}

// parseKeys reads a key file. No error repeats any of a key.
func parseKeys(file []byte) (keys []*siteKey, err error) {
	text := decodeText(file)
	if strings.ContainsRune(text, utf8.RuneError) {
		return nil, errors.New("it is not text; write the key's 32 bytes in hex or base64")
	}
	isBlank := func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		if line = strings.TrimFunc(line, isBlank); line == "" {
			continue
		}
		key, err := parseKey(line)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", i+1, err)
		}
		if same := findKey(keys, key.id[:]); same == nil && len(keys) == 2 {
			return nil, fmt.Errorf("line %d holds a third key, and two can be loaded", i+1)
		} else if same == nil {
			keys = append(keys, key)
		} else if !hmac.Equal(same.secret, key.secret) {
			return nil, errors.New("its two keys have the same id; make another")
		}
	}
	if keys == nil {
		return nil, errors.New("it holds no key")
	}
	return keys, nil
}

// decodeText takes a file for UTF-16 if its byte-order mark says so.
func decodeText(file []byte) string {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(file) >= 2 && len(file)%2 == 0 && order.Uint16(file) == 0xfeff {
			units := make([]uint16, len(file)/2)
			_ = binary.Read(bytes.NewReader(file), order, units)
			return string(utf16.Decode(units))
		}
	}
	return string(file)
}

func parseKey(text string) (*siteKey, error) {
	for _, character := range text {
		if character < ' ' || character > '~' {
			return nil, fmt.Errorf("has the character %U", character)
		}
	}
	var secret []byte
	digits, unpadded := strings.TrimPrefix(strings.ToLower(text), "0x"), strings.TrimSuffix(text, "=")
	// Hex that was cut short must not pass for base64.
	if strings.Trim(digits, "0123456789abcdef") == "" {
		if len(digits) == 2*keyBytes {
			secret, _ = hex.DecodeString(digits)
		}
	} else if len(unpadded) == base64.RawStdEncoding.EncodedLen(keyBytes) {
		encoding := base64.RawStdEncoding
		if strings.ContainsAny(unpadded, "-_") {
			encoding = base64.RawURLEncoding
		}
		var err error
		if secret, err = encoding.Strict().DecodeString(unpadded); err != nil {
			return nil, errors.New("is not valid base64; if its letter case was changed, so was the key")
		}
	} else if len(digits) == 2*keyBytes {
		return nil, errors.New("has the length of a hex key, but not only hex digits")
	}
	if secret == nil {
		return nil, fmt.Errorf("has %d characters, and a key has 64 in hex or 44 in base64", len(text))
	}
	key := &siteKey{secret: secret}
	copy(key.id[:], key.expand(nil, "fims seal 1 key id"))
	return key, nil
}

func findKey(keys []*siteKey, id []byte) *siteKey {
	for _, key := range keys {
		if bytes.Equal(key.id[:], id) {
			return key
		}
	}
	return nil
}

// expand is the first block of HKDF-SHA-256, which the standard library has only from Go 1.24.
func (k *siteKey) expand(salt []byte, info string) []byte {
	extract := hmac.New(sha256.New, salt)
	extract.Write(k.secret)
	block := hmac.New(sha256.New, extract.Sum(nil))
	block.Write(append([]byte(info), 1))
	return block.Sum(nil)
}

func (k *siteKey) bodyCipher(salt []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.expand(salt, "fims seal 1 body key"))
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

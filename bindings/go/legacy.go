package fims

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"errors"
)

// How much of the original's key file counts.
const legacyKeyBytes = 31

var (
	legacyIV      = []byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	errLegacyBody = errors.New("the legacy key does not decrypt it")
)

// A legacyKey encrypts as the original's C++ library does. That cannot detect tampering or repeats.
type legacyKey struct {
	block cipher.Block
}

func newLegacyKey(file []byte) *legacyKey {
	key := make([]byte, keyBytes)
	copy(key[:legacyKeyBytes], bytes.SplitN(file, []byte{0}, 2)[0])
	// It fails only for a key of another size.
	block, _ := aes.NewCipher(key)
	return &legacyKey{block}
}

// legacyPadding is 0 for an absent body, which stays absent.
func legacyPadding(bodyBytes int) int {
	if bodyBytes == 0 {
		return 0
	}
	return aes.BlockSize - bodyBytes%aes.BlockSize
}

// encrypt reuses the memory of an empty buffer.
func (k *legacyKey) encrypt(buffer, body []byte) []byte {
	padding := legacyPadding(len(body))
	buffer = append(append(buffer, body...), bytes.Repeat([]byte{byte(padding)}, padding)...)
	cipher.NewCBCEncrypter(k.block, legacyIV).CryptBlocks(buffer, buffer)
	return buffer
}

// decrypt works in place.
func (k *legacyKey) decrypt(body []byte) ([]byte, error) {
	if len(body) == 0 {
		return nil, nil
	} else if len(body)%aes.BlockSize != 0 {
		return nil, errLegacyBody
	}
	cipher.NewCBCDecrypter(k.block, legacyIV).CryptBlocks(body, body)
	last := body[len(body)-1:]
	end := len(body) - int(last[0])
	if last[0] == 0 || last[0] > aes.BlockSize || bytes.Count(body[end:], last) != int(last[0]) {
		return nil, errLegacyBody
	} else if end == 0 {
		return nil, nil
	}
	return body[:end], nil
}

package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io/fs"
	"strconv"
	"strings"
	"time"
)

// These are the errors of a sign-in and of a session. Neither reveals whether a key exists.
var (
	ErrWrongKey     = errors.New("no key has that id and secret")
	ErrSessionEnded = errors.New("the session has ended, or its key has been revoked")
)

// SignIn exchanges a key for a session, so that a browser need not keep the secret. The server does not store the session,
// so it survives a restart.
func (k *Keys) SignIn(id, secret string, expires time.Time) (session string, err error) {
	key, err := k.find(id)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && !hmac.Equal([]byte(secret), []byte(key.Secret))) {
		err = ErrWrongKey
	}
	if err != nil {
		return "", err
	}
	return key.session(expires.Unix()), nil
}

// KeyOf returns the key behind a session, as it is now.
func (k *Keys) KeyOf(session string) (SecretKey, error) {
	id, rest, _ := strings.Cut(session, ".")
	seconds, _, _ := strings.Cut(rest, ".")
	expires, err := strconv.ParseInt(seconds, 10, 64)
	if err != nil || time.Now().Unix() >= expires {
		return SecretKey{}, ErrSessionEnded
	}
	key, err := k.find(id)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && !hmac.Equal([]byte(session), []byte(key.session(expires)))) {
		err = ErrSessionEnded
	}
	if err != nil {
		return SecretKey{}, err
	}
	return key, nil
}

func (key SecretKey) session(expires int64) string {
	claim := key.ID + "." + strconv.FormatInt(expires, 10)
	mac := hmac.New(sha256.New, []byte("sandpit dashboard "+key.Secret))
	mac.Write([]byte(claim))
	return claim + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

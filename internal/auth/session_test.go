package auth

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestSessions(t *testing.T) {
	keys := KeysIn(directory(t.TempDir()))
	key, err := keys.Create("ci", []string{"shop"})
	other, otherErr := keys.Create("admin", nil)
	later := time.Now().Add(time.Hour)
	session, signErr := keys.SignIn(key.ID, key.Secret, later)
	expired, expiredErr := keys.SignIn(key.ID, key.Secret, time.Now().Add(-time.Second))
	if err := errors.Join(err, otherErr, signErr, expiredErr); err != nil {
		t.Fatal(err)
	}
	if found, err := keys.KeyOf(session); err != nil || found.ID != key.ID || len(found.Images) != 1 {
		t.Errorf("KeyOf = %+v, %v", found.Key, err)
	}

	for _, wrong := range [][2]string{{key.ID, other.Secret}, {key.ID, ""}, {"../" + key.ID, key.Secret}, {"", ""}} {
		if _, err := keys.SignIn(wrong[0], wrong[1], later); !errors.Is(err, ErrWrongKey) {
			t.Errorf("SignIn(%q) = %v", wrong, err)
		}
	}
	ended := func(name, session string) {
		if _, err := keys.KeyOf(session); !errors.Is(err, ErrSessionEnded) {
			t.Errorf("%s: %v", name, err)
		}
	}
	ended("empty", "")
	ended("expired", expired)
	ended("prolonged", strings.Replace(expired, ".", ".9", 1))
	ended("of another key", strings.Replace(session, key.ID, other.ID, 1))
	if _, err := keys.Revoke("ci"); err != nil {
		t.Fatal(err)
	}
	ended("revoked", session)
}

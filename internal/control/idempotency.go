package control

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fault"
)

const maxClientTokenChars = 128

// ErrTokenReused refuses a client token that an earlier call with other input has used.
var ErrTokenReused = fault.Invalid.Errorf("The provided clientToken was used with different request parameters.")

// Idempotency tells a repeated call from a new one. With the zero value, every call is new.
type Idempotency struct{ clientToken, digest string }

// ByClientToken takes the request as its protocol decoded it. The digest of its JSON is
// stored with a MicroVM, so that JSON must stay the same from one release to the next.
func ByClientToken(clientToken string, request any) Idempotency {
	if clientToken == "" {
		return Idempotency{}
	}
	encoded, _ := json.Marshal(request) // it was decoded from JSON
	return Idempotency{clientToken, fmt.Sprintf("%x", sha256.Sum256(encoded))}
}

func (i Idempotency) check() error {
	if utf8.RuneCountInString(i.clientToken) > maxClientTokenChars {
		return fault.Invalid.Errorf("The client token may have at most %d characters.", maxClientTokenChars)
	}
	return nil
}

// key keeps callers apart, so that none is given another's output. It is a stored format, and empty without a token.
func (i Idempotency) key(call *Call) string {
	if i.clientToken == "" {
		return ""
	}
	return strings.Join([]string{call.Caller.ID, call.Region, call.Operation, i.clientToken}, " ")
}

// replay is the first reply to a client token.
type replay struct {
	Digest string          `json:"digest"`
	Output json.RawMessage `json:"output"`
}

// Once runs an operation, unless it has succeeded for this token before. It returns the JSON of the first output.
// Racing calls with one token take turns.
func (s *Service) Once(call *Call, idempotency Idempotency, run func() (any, error)) (json.RawMessage, error) {
	key := idempotency.key(call)
	first := replay{Digest: idempotency.digest}
	if key != "" {
		end, err := s.Backend.TakeTurn("token " + key)
		if err != nil {
			return nil, err
		}
		defer end()
		if found, err := s.recall("token "+key, &first); err != nil {
			return nil, err
		} else if found && first.Digest != idempotency.digest {
			return nil, ErrTokenReused
		} else if found {
			return first.Output, nil
		}
	}
	output, err := run()
	if err != nil {
		return nil, err
	}
	if first.Output, err = json.Marshal(output); err == nil && key != "" {
		s.remember("token "+key, first)
	}
	return first.Output, err
}

// makeOnce is Once for a launch or a fork, whose MicroVMs have its token. They are in order of id.
func (s *Service) makeOnce(call *Call, idempotency Idempotency, run func() ([]*engine.Handle, error)) ([]*engine.Handle, error) {
	key := idempotency.key(call)
	if key == "" {
		return run()
	}
	if err := idempotency.check(); err != nil {
		return nil, err
	}
	end, err := s.Backend.TakeTurn("token " + key)
	if err != nil {
		return nil, err
	}
	defer end()
	made, digest, err := s.firstReply(key)
	switch {
	case err != nil:
		return nil, err
	case len(made) > 0 && digest != idempotency.digest:
		return nil, ErrTokenReused
	case len(made) > 0:
		return sortedByID(made), nil
	}
	made, err = run()
	// A MicroVM that it has reused will not be found by the token.
	if err == nil && (made[0].ClientToken != key || time.Since(made[0].StartedAt) > MemoLifetime) {
		s.remember("reuse "+key, reuse{idempotency.digest, made[0].ID})
	}
	return made, err
}

// reuse is the first reply to a client token whose launch found a MicroVM of its name, and so made none.
type reuse struct {
	Digest string `json:"digest"`
	ID     string `json:"id"`
}

// firstReply returns nothing for a token that is new.
func (s *Service) firstReply(key string) (made []*engine.Handle, digest string, err error) {
	if made, err = s.Backend.MadeBy(key, time.Now().Add(-MemoLifetime)); err != nil {
		return nil, "", err
	}
	if len(made) > 0 {
		return made, made[0].RequestDigest, nil
	}
	var reused reuse
	if found, err := s.recall("reuse "+key, &reused); err != nil || !found {
		return nil, "", err
	}
	vm, err := s.Backend.Get(reused.ID)
	if err != nil || vm == nil {
		return nil, "", err
	}
	return []*engine.Handle{vm}, reused.Digest, nil
}

func (s *Service) recall(key string, value any) (found bool, err error) {
	data, err := s.Backend.Recall(key)
	if err != nil || data == nil {
		return false, err
	}
	return true, json.Unmarshal(data, value)
}

// remember follows a change that has been made, so its failure must not fail the call.
func (s *Service) remember(key string, value any) {
	data, _ := json.Marshal(value) // a plain struct
	if err := s.Backend.Remember(key, data); err != nil {
		s.Log.Warn("a client token or a count of launches could not be stored", "error", err)
	}
}

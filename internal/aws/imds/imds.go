// Package imds is the credentials service of a MicroVM: the part of EC2's
// instance metadata service, version 2, that the AWS SDKs use.
//
// https://docs.aws.amazon.com/AWSEC2/latest/UserGuide/instance-metadata-security-credentials.html
package imds

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	ttlHeader     = "X-aws-ec2-metadata-token-ttl-seconds"
	tokenHeader   = "X-aws-ec2-metadata-token"
	maxTTLSeconds = 21600
	rolesPath     = "/latest/meta-data/iam/security-credentials/"
	// roleName is the same whatever the role.
	roleName = "execution_role"
)

// Credentials are temporary AWS keys. The JSON names are EC2's.
type Credentials struct {
	AccessKeyID     string    `json:"AccessKeyId"`
	SecretAccessKey string    `json:"SecretAccessKey"`
	SessionToken    string    `json:"Token"`
	LastUpdated     time.Time `json:"LastUpdated"`
	Expiration      time.Time `json:"Expiration"`
}

// Source returns credentials that are not about to expire. It is called concurrently.
type Source func(context.Context) (Credentials, error)

// sessions signs tokens instead of storing them, since a guest may ask for any number.
type sessions struct{ key string }

func (s sessions) token(expiry string) string {
	mac := hmac.New(sha256.New, []byte(s.key))
	mac.Write([]byte(expiry))
	return fmt.Sprintf("%s.%x", expiry, mac.Sum(nil))
}

func (s sessions) valid(token string) bool {
	expiry, _, _ := strings.Cut(token, ".")
	millis, _ := strconv.ParseInt(expiry, 10, 64)
	return hmac.Equal([]byte(token), []byte(s.token(expiry))) && time.Now().UnixMilli() < millis
}

func (s sessions) issue(w http.ResponseWriter, r *http.Request) {
	ttl, err := strconv.Atoi(r.Header.Get(ttlHeader))
	if err != nil || ttl < 1 || ttl > maxTTLSeconds {
		http.Error(w, fmt.Sprintf("%s must be from 1 to %d", ttlHeader, maxTTLSeconds), http.StatusBadRequest)
		return
	}
	w.Header().Set(ttlHeader, strconv.Itoa(ttl))
	fmt.Fprint(w, s.token(strconv.FormatInt(time.Now().UnixMilli()+1000*int64(ttl), 10)))
}

// New returns one MicroVM's service. With a nil source it has no role.
func New(source Source) http.Handler {
	s := sessions{key: rand.Text()}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case r.Method == http.MethodPut && path == "/latest/api/token":
			s.issue(w, r)
		case r.Method != http.MethodGet:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case !s.valid(r.Header.Get(tokenHeader)):
			w.WriteHeader(http.StatusUnauthorized)
		case source != nil && (path == rolesPath || path+"/" == rolesPath):
			serveRoleName(w, r, source)
		case source != nil && path == rolesPath+roleName:
			serveCredentials(w, r, source)
		default:
			http.NotFound(w, r)
		}
	})
}

// serveRoleName answers 404 for a role that has no credentials. If it named the role, SDKs would retry.
func serveRoleName(w http.ResponseWriter, r *http.Request, source Source) {
	if _, err := source(r.Context()); err != nil {
		http.NotFound(w, r)
		return
	}
	fmt.Fprint(w, roleName)
}

func serveCredentials(w http.ResponseWriter, r *http.Request, source Source) {
	credentials, err := source(r.Context())
	if err != nil {
		http.NotFound(w, r) // the reason is not the guest's to know
		return
	}
	// Some SDKs read only whole seconds in UTC.
	credentials.LastUpdated = credentials.LastUpdated.UTC().Truncate(time.Second)
	credentials.Expiration = credentials.Expiration.UTC().Truncate(time.Second)
	_ = json.NewEncoder(w).Encode(struct {
		Code, Type string
		Credentials
	}{"Success", "AWS-HMAC", credentials})
}

// OrPlaceholder gives random keys that AWS does not know, whenever source is nil or fails. They let an SDK sign
// requests to local stand-ins. Like AWS's, they last 55 minutes from the launch; they are renewed every 30.
func OrPlaceholder(source Source, launched time.Time) Source {
	const lifetime, renewal = 55 * time.Minute, 30 * time.Minute
	keys := Credentials{AccessKeyID: "SANDPIT" + rand.Text()[:13], SecretAccessKey: rand.Text(), SessionToken: rand.Text()}
	return func(ctx context.Context) (Credentials, error) {
		if source != nil {
			if credentials, err := source(ctx); err == nil {
				return credentials, nil
			}
		}
		current := keys
		current.LastUpdated = launched.Add(time.Since(launched).Truncate(renewal))
		current.Expiration = current.LastUpdated.Add(lifetime)
		return current, nil
	}
}

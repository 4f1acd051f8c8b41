package dashboard

import (
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/control"
	"github.com/sandpit/sandpit/internal/util/connlimit"
	"github.com/sandpit/sandpit/internal/util/hostname"
)

const (
	sessionLifetime = 12 * time.Hour
	maxSignInBytes  = 8 << 10

	// policy also has the browser refuse innerHTML and its kin, whatever a script tries. xterm.js needs the inline styles.
	policy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

var protections = map[string]string{
	"Content-Security-Policy":      policy,
	"X-Frame-Options":              "DENY",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "no-referrer",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

// guard comes before all that the dashboard serves.
func (d *Dashboard) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range protections {
			w.Header().Set(name, value)
		}
		if !d.answersTo(r.Host) {
			http.Error(w, "The dashboard does not answer to this host name. Open the address that sandpit printed.\n"+
				"Behind a proxy that ends TLS, start `sandpit serve` with --behind-tls-proxy.", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// answersTo refuses the name of a site that has pointed its DNS at this machine.
func (d *Dashboard) answersTo(host string) bool {
	return hostname.IsLoopback(host) || slices.Contains(d.options.Hosts, hostname.Of(host)) || (d.options.TLS && d.options.Keys != nil)
}

// fromAnotherOrigin counts the same site as foreign, since guests' endpoints are there.
func fromAnotherOrigin(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin"
	}
	origin := r.Header.Get("Origin")
	parsed, err := url.Parse(origin)
	return origin != "" && (err != nil || parsed.Host != r.Host)
}

// viewer is who has made a request. Where there are no keys its key is zero, and may do anything.
type viewer struct{ auth.Caller }

// everywhere is a call that reads from every region.
func (v viewer) everywhere() *control.Call { return &control.Call{Caller: v.Caller, AnyRegion: true} }

// authenticate takes no cookie, since a browser would send one to guests' endpoints too.
func (d *Dashboard) authenticate(r *http.Request) (viewer, error) {
	credential, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !found { // a browser can set no other header of a WebSocket
		credential, _ = strings.CutPrefix(r.Header.Get("Sec-WebSocket-Protocol"), terminalProtocol+", bearer.")
	}
	if d.options.Keys == nil {
		if subtle.ConstantTimeCompare([]byte(credential), []byte(d.token)) != 1 {
			return viewer{}, &refusal{status: http.StatusUnauthorized, Needs: "token", Message: "Open the address that sandpit printed, with its token."}
		}
		return viewer{}, nil
	}
	key, err := d.options.Keys.KeyOf(credential)
	return viewer{auth.Caller{Key: key.Key}}, d.keyRefusal(err, "Sign in with an access key.")
}

// admit authenticates a request, and counts it against its key's limits.
func (d *Dashboard) admit(r *http.Request) (viewer, error) {
	v, err := d.authenticate(r)
	if err == nil {
		err = connlimit.Authenticated(r.Context(), v.Owner())
	}
	return v, err
}

// signedIn serves a viewer until its key is revoked.
func (d *Dashboard) signedIn(serve func(viewer, *http.Request) (any, error)) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		v, err := d.admit(r)
		if err != nil {
			return nil, err
		}
		if d.options.Keys == nil {
			return serve(v, r)
		}
		ctx, stop := d.options.Keys.Watch(r.Context(), v.ID, v.Rotations)
		defer stop()
		body, err := serve(v, r.WithContext(ctx))
		if auth.IsRevoked(ctx) {
			return nil, d.keyRefusal(auth.ErrSessionEnded, "Sign in with an access key.")
		}
		return body, err
	}
}

// keyRefusal does not pass on other errors, which may name the host's files.
func (d *Dashboard) keyRefusal(err error, message string) error {
	if err == nil {
		return nil
	}
	if !errors.Is(err, auth.ErrSessionEnded) && !errors.Is(err, auth.ErrWrongKey) {
		d.warn("a key could not be read", "error", err)
		message = "The key could not be read. The server's log says why."
	}
	return &refusal{status: http.StatusUnauthorized, Needs: "key", Message: message}
}

// warn logs only so many lines, so that failed sign-ins cannot crowd out the audit.
func (d *Dashboard) warn(message string, args ...any) {
	if d.warnings.Allow() {
		d.options.Control.Log.Warn(message, args...)
	}
}

type signIn struct {
	ID     string `json:"accessKeyId"`
	Secret string `json:"secretAccessKey"`
}

type session struct {
	Credential string `json:"credential"`
}

func (d *Dashboard) signIn(r *http.Request) (any, error) {
	if d.options.Keys == nil {
		return nil, refuse(http.StatusNotFound, "This server has no keys. Open the address that sandpit printed.")
	}
	r.Body = http.MaxBytesReader(nil, r.Body, maxSignInBytes)
	in, err := decode[signIn](r)
	if err != nil {
		return nil, err
	}
	id := strings.TrimSpace(in.ID)
	credential, err := d.options.Keys.SignIn(id, strings.TrimSpace(in.Secret), time.Now().Add(sessionLifetime))
	if err != nil {
		d.warn("not authenticated", "from", r.RemoteAddr, "operation", "DashboardSignIn")
		if errors.Is(err, auth.ErrWrongKey) && d.failures.Add(r.RemoteAddr) {
			return nil, refuse(http.StatusTooManyRequests, "No key has that id and secret, and too many sign-ins from this address have failed.")
		}
		return nil, d.keyRefusal(err, "No key has that id and secret.")
	}
	key, err := d.options.Keys.KeyOf(credential)
	if err == nil {
		d.options.Control.Log.Info("audit", "key", key.Name, "accessKeyId", id, "from", r.RemoteAddr, "operation", "DashboardSignIn", "outcome", "ok")
	}
	return session{credential}, d.keyRefusal(err, "No key has that id and secret.")
}

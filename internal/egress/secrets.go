package egress

import "net/http"

// withSecrets sets the secrets of a request's host, if it goes over TLS.
// Next must verify the server. The caller's own request never holds them.
func (a Access) withSecrets(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		secrets := a.Grant.Rules.SecretsFor(r.URL.Hostname())
		if r.URL.Scheme != "https" || len(secrets) == 0 {
			return next.RoundTrip(r)
		}
		sent := r.WithContext(r.Context()) // shallow, as trailers are filled in while the body is read
		sent.Header = r.Header.Clone()
		for _, secret := range secrets {
			sent.Header.Set(secret.Header, secret.Value)
		}
		response, err := next.RoundTrip(sent)
		if err == nil {
			response.Request = r
		}
		return response, err
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

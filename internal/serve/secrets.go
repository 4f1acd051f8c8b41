package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/util/textfile"
)

func (s *server) loadSecrets(ctx context.Context) (err error) {
	if s.MetricsToken, err = s.metricsToken(); err != nil {
		return err
	}
	if s.TLSCert != "" {
		cert, err := loadCertificate(s.TLSCert, s.TLSKey, s.report.log)
		if err != nil {
			return err
		}
		s.tls = &tls.Config{GetCertificate: cert.get, MinVersion: tls.VersionTLS12}
	}
	s.tokens = token.NewIssuer() // it gets the stored key later
	s.roles, err = newRoles(ctx, s.Options, s.report.log)
	return err
}

const maxTokenBytes = 1000

var tokenPattern = regexp.MustCompile(`^[!-~]+$`)

// metricsToken is empty if none was given. The file wins over the variable.
func (o Options) metricsToken() (string, error) {
	token, from := o.MetricsToken, "SANDPIT_METRICS_TOKEN"
	if o.MetricsTokenFile != "" {
		from = "--metrics-token-file " + o.MetricsTokenFile
		file, err := os.Open(o.MetricsTokenFile)
		if err != nil {
			return "", fmt.Errorf("%s: %w\nMake one with `openssl rand -hex 32 > %s`", from, errors.Unwrap(err), o.MetricsTokenFile)
		}
		defer file.Close()
		text, err := io.ReadAll(io.LimitReader(file, 4*maxTokenBytes)) // enough for the longest token in UTF-16
		if err != nil {
			return "", fmt.Errorf("%s: %w", from, errors.Unwrap(err))
		}
		token = string(textfile.Decode(text))
	} else if token == "" {
		return "", nil
	}
	token = strings.TrimSpace(token)
	if len(token) > maxTokenBytes || !tokenPattern.MatchString(token) {
		return "", fmt.Errorf("%s: give one token, of 1 to %d ASCII characters and no space, such as from `openssl rand -hex 32`", from, maxTokenBytes)
	}
	return token, nil
}

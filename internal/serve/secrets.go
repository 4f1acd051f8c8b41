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

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/state"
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
	home, err := state.Open()
	if err != nil {
		return err
	}
	if !s.NoAuth {
		if s.keys, err = auth.OpenKeys(home); err != nil {
			return err
		}
		if keys, err := s.keys.List(); err != nil {
			s.report.Warning(err.Error())
		} else if len(keys) == 0 {
			s.report.log.Warn("no one can call the API until `sandpit keys create NAME` has made a key", "SANDPIT_HOME", home)
		}
	}
	s.tokens = token.NewIssuer() // it gets the stored key once the node has checked that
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

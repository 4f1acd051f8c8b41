package serve

import (
	"context"
	"crypto/tls"

	"github.com/sandpit/sandpit/internal/auth"
	"github.com/sandpit/sandpit/internal/ingress/token"
	"github.com/sandpit/sandpit/internal/state"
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

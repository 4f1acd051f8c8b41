package serve

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/util/textfile"
)

// rereadAfter is how long a renewed certificate may go unnoticed.
const rereadAfter = time.Second

// certificate follows a pair of files. It is safe for concurrent use.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mu        sync.Mutex
	current   *tls.Certificate
	readAt    time.Time
	complaint string // the latest, so that each is made once
}

func loadCertificate(certFile, keyFile string, log *slog.Logger) (*certificate, error) {
	c := &certificate{certFile: certFile, keyFile: keyFile, log: log}
	var err error
	if c.current, err = c.read(); err != nil {
		return nil, fmt.Errorf("%w\nGive PEM files that this user can read: the chain with --tls-cert, and its private key with --tls-key", err)
	}
	if expiry := c.current.Leaf.NotAfter; time.Now().After(expiry) {
		log.Warn("the certificate has expired", "file", certFile, "expired", expiry)
	}
	return c, nil
}

func (c *certificate) read() (*tls.Certificate, error) {
	chain, chainErr := os.ReadFile(c.certFile)
	key, keyErr := os.ReadFile(c.keyFile)
	if err := errors.Join(chainErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(textfile.Decode(chain), textfile.Decode(key))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", c.certFile, c.keyFile, err)
	}
	return &pair, nil
}

// get keeps to the last good pair while the files are half renewed.
func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) < rereadAfter {
		return c.current, nil
	}
	c.readAt = time.Now()
	switch pair, err := c.read(); {
	case err == nil:
		if !pair.Leaf.Equal(c.current.Leaf) {
			c.log.Info("using a renewed certificate", "expires", pair.Leaf.NotAfter)
		}
		c.current, c.complaint = pair, ""
	case err.Error() != c.complaint:
		c.complaint = err.Error()
		c.log.Warn("keeping the earlier certificate", "error", err)
	}
	return c.current, nil
}

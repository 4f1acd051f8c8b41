package database

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	defaultPoolSize       = 10
	defaultConnectTimeout = 5 * time.Second
)

var errBadURL = errors.New("the database's URL is not valid: write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS, " +
	"and percent-encode any punctuation in the password")

// parseURL passes on none of pgx's messages. They quote the URL, and cannot find the password in one that is malformed.
func parseURL(url string) (*pgxpool.Config, error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, errBadURL
	}
	config, err := pgxpool.ParseConfig(url)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("reading a file that the database's URL names: %w", unreadable)
	}
	if err != nil {
		return nil, errBadURL
	}
	conn := config.ConnConfig
	// Unencoded punctuation moves part of a password to where later errors would show it.
	misplaced := conn.Host + conn.Database
	for _, other := range conn.Fallbacks {
		misplaced += other.Host
	}
	for name := range conn.RuntimeParams {
		misplaced += name
	}
	if strings.Contains(misplaced, "@") {
		return nil, errBadURL
	}

	if !strings.Contains(url, "pool_max_conns=") {
		config.MaxConns = defaultPoolSize
	}
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = defaultConnectTimeout
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "sandpit"
	}
	conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	return config, nil
}

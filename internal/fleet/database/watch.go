package database

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	pingInterval = 250 * time.Millisecond
	// An outage begins when a ping and then a new connection have both failed.
	pingTimeout      = time.Second
	reconnectTimeout = 2 * time.Second
)

// watch begins and ends outages. It has a connection of its own, so that a busy pool does not pass for one.
func (db *DB) watch(ctx context.Context, conn *pgx.Conn) {
	defer close(db.watched)
	for conn != nil {
		for answers(ctx, conn) {
		}
		hangUp(conn)
		if ctx.Err() != nil {
			return
		}
		db.current.Load().pool.Reset() // what broke this connection has probably broken those
		conn = db.reconnect(ctx)
	}
}

// answers reads between pings, so that it sees at once when the server hangs up.
func answers(ctx context.Context, conn *pgx.Conn) bool {
	idle, cancel := context.WithTimeout(ctx, pingInterval)
	defer cancel()
	if err := conn.PgConn().WaitForNotification(idle); !pgconn.Timeout(err) {
		return false
	}
	ctx, cancel = context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	// A primary that has become a standby still answers.
	return pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn.PgConn()) == nil
}

// reconnect returns nil once ctx has ended.
func (db *DB) reconnect(ctx context.Context) *pgx.Conn {
	config := db.config.ConnConfig.Copy()
	config.ConnectTimeout = reconnectTimeout // for each host of the URL
	for {
		conn, err := pgx.ConnectConfig(ctx, config)
		if err == nil && db.IsDown() {
			if err = db.beginUptime(); err != nil {
				hangUp(conn)
			} else {
				db.log.Info("the database answers again")
			}
		}
		if err == nil {
			return conn
		}
		if up := db.current.Load(); ctx.Err() == nil && up.ctx.Err() == nil {
			db.log.Error("the database does not answer, so calls that need it fail until it does", "error", err)
			up.end(err)
			go up.pool.Close()
		}
		if !bounded.Sleep(ctx, pingInterval) {
			return nil
		}
	}
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = conn.Close(ctx)
}

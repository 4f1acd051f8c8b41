package build

import (
	"context"
	"fmt"

	"github.com/moby/buildkit/session/auth"
	"google.golang.org/grpc"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/util/dockerhost"
)

const dockerHubHost = "registry-1.docker.io"

// dockerLogins answers BuildKit's questions from Docker's stored logins. It
// runs in the parent because a credential helper, to reach the user's key
// ring, must run as that user. Unlike BuildKit's provider it writes nothing
// to Docker's directory.
type dockerLogins struct {
	auth.UnimplementedAuthServer
	// given is the build's own.
	given buildspec.Login
}

func (l *dockerLogins) Register(server *grpc.Server) { auth.RegisterAuthServer(server, l) }

// Credentials returns an empty login for a registry that has none.
func (l *dockerLogins) Credentials(_ context.Context, req *auth.CredentialsRequest) (*auth.CredentialsResponse, error) {
	if host := req.GetHost(); host == l.given.Host || host == dockerHubHost && l.given.Host == "docker.io" {
		return &auth.CredentialsResponse{Username: l.given.User, Secret: l.given.Password}, nil
	}
	stored, err := dockerhost.Config()
	if err != nil {
		return nil, fmt.Errorf("reading Docker's logins: %w", err)
	}
	key := req.GetHost()
	if key == dockerHubHost {
		key = "https://index.docker.io/v1/"
	}
	login, err := stored.GetAuthConfig(key)
	if err != nil {
		return nil, fmt.Errorf("reading Docker's login for %s, as set up in %s: %w", req.GetHost(), stored.Filename, err)
	}
	if login.IdentityToken != "" {
		return &auth.CredentialsResponse{Secret: login.IdentityToken}, nil
	}
	return &auth.CredentialsResponse{Username: login.Username, Secret: login.Password}, nil
}

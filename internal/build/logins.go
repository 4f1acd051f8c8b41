package build

import (
	"context"
	"fmt"

	"github.com/moby/buildkit/session/auth"
	"google.golang.org/grpc"

	"github.com/sandpit/sandpit/internal/util/dockerhost"
)

// dockerLogins answers BuildKit's questions from Docker's stored logins. It
// runs in the parent because a credential helper, to reach the user's key
// ring, must run as that user. Unlike BuildKit's provider it writes nothing
// to Docker's directory.
type dockerLogins struct {
	auth.UnimplementedAuthServer
}

func (l *dockerLogins) Register(server *grpc.Server) { auth.RegisterAuthServer(server, l) }

// Credentials returns an empty login for a registry that has none.
func (*dockerLogins) Credentials(_ context.Context, req *auth.CredentialsRequest) (*auth.CredentialsResponse, error) {
	stored, err := dockerhost.Config()
	if err != nil {
		return nil, fmt.Errorf("reading Docker's logins: %w", err)
	}
	key := req.GetHost()
	if key == "registry-1.docker.io" {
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

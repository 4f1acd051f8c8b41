//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"

	"github.com/sandpit/sandpit/client"
)

var dashboardAddress = regexp.MustCompile(`(\S+/dashboard/)#token=(\w+)`)

// dashboardSteps are the requests of one update of the dashboard's list, with a search, and the API's list of all.
func dashboardSteps(server *client.Client, console string, count int) []step {
	address := dashboardAddress.FindStringSubmatch(console)
	get := func(ctx context.Context, path string) error {
		if address == nil {
			return errors.New("the server has not printed its dashboard's address")
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address[1]+"api/"+path, nil)
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+address[2])
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", path, response.Status)
		}
		_, err = io.Copy(io.Discard, response.Body)
		return err
	}
	update := func(ctx context.Context) error {
		return errors.Join(get(ctx, "state"), get(ctx, "microvms?search=fork"))
	}
	listAll := func(ctx context.Context) error {
		_, err := server.Search(ctx, client.Search{})
		return err
	}
	return []step{{fmt.Sprint("the dashboard's update, of ", count), timed(update)}, {fmt.Sprint("the API's list, of ", count), timed(listAll)}}
}

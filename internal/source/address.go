package source

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/transport"
)

// An address is a parsed --repo.
type address struct {
	local    string // an absolute path, or else the rest is set
	protocol string // http, https or ssh
	url      string // without a password
	hostPort string // ssh only
	user     string
	password string

	display  string
	identity string // the same whoever logs in
}

func parseAddress(text string) (address, error) {
	if text == "" {
		return address{}, errors.New("--repo is empty; give the fleet repository's URL or path")
	}
	endpoint, err := transport.NewEndpoint(text)
	if err != nil {
		// The parser's message would quote a password.
		return address{}, errors.New("--repo is not a valid URL; if it holds a password, put that in git/password under --secrets-dir")
	}
	a := address{
		protocol: endpoint.Protocol, url: text, user: endpoint.User, password: endpoint.Password,
		identity: fmt.Sprintf("%s:%d/%s", endpoint.Host, endpoint.Port, strings.TrimSuffix(strings.Trim(endpoint.Path, "/"), ".git")),
	}
	switch endpoint.Protocol {
	case "file":
		path := strings.TrimPrefix(text, "file://")
		if unescaped, err := url.PathUnescape(path); err == nil && path != text {
			path = unescaped
		}
		a.local, err = filepath.Abs(path)
		a.identity = a.local
	case "http", "https":
		// A token may stand in the place of the user's name.
		endpoint.User, endpoint.Password = "", ""
		a.url = endpoint.String()
	case "ssh":
		if endpoint.Password != "" {
			return address{}, errors.New("--repo has an SSH password; use a key, in git/identity under --secrets-dir")
		}
		if endpoint.Port == 0 {
			endpoint.Port = 22
		}
		a.hostPort = net.JoinHostPort(strings.Trim(endpoint.Host, "[]"), strconv.Itoa(endpoint.Port))
	default:
		return address{}, fmt.Errorf("--repo uses %s://; use https, http, ssh, file or a local path", endpoint.Protocol)
	}
	a.display = a.url
	return a, err
}

// Package secrets reads --secrets-dir. Callers read it afresh for each use, so
// a rotated credential takes effect without a restart.
package secrets

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation"
)

// A Dir is the path of the secrets directory. The empty Dir holds nothing.
type Dir string

// Git is the content of git/. Every field is optional.
type Git struct {
	Username, Password string
	Identity           string
	KnownHostsFile     string // a path, because the SSH library takes nothing else
	CA                 string
}

// Git reads the credentials for the fleet repo.
func (d Dir) Git() (Git, error) {
	if d == "" {
		return Git{}, nil
	}
	folder := filepath.Join(string(d), "git")
	files, err := readFolder(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return Git{}, nil
	}
	git := Git{Username: files["username"], Password: files["password"], Identity: files["identity"], CA: files["ca.crt"]}
	if _, ok := files["known_hosts"]; ok {
		git.KnownHostsFile = filepath.Join(folder, "known_hosts")
	}
	return git, err
}

// A Proxy is the content of proxies/<name>/.
type Proxy struct {
	Username, Password string
	CA                 string
	Header             map[string]string
	// Hosts are the only proxies that may be sent these credentials; nil allows any.
	Hosts []string
}

// CheckProxyName refuses a name that could reach outside proxies/. The name
// comes from the repo, which must not be able to send git/ to a proxy.
func CheckProxyName(name string) error {
	if strings.HasPrefix(name, ".") || len(validation.IsConfigMapKey(name)) > 0 {
		return fmt.Errorf("%q is not the name of a folder under proxies/; use letters, digits, '-', '_' and '.'", name)
	}
	return nil
}

// Proxy reads the credentials that a cluster's proxySecret names.
func (d Dir) Proxy(name string) (Proxy, error) {
	if err := CheckProxyName(name); err != nil {
		return Proxy{}, err
	}
	if d == "" {
		return Proxy{}, fmt.Errorf("proxySecret %q needs --secrets-dir, with the folder proxies/%s/ in it", name, name)
	}
	folder := filepath.Join(string(d), "proxies", name)
	files, err := readFolder(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return Proxy{}, fmt.Errorf("proxySecret %q: there is no folder %s; create it", name, folder)
	} else if err != nil {
		return Proxy{}, fmt.Errorf("proxySecret %q: %w", name, err)
	}
	proxy := Proxy{Username: files["username"], Password: files["password"], CA: files["ca.crt"], Header: map[string]string{}}
	for file, value := range files {
		header, isHeader := strings.CutPrefix(file, "header.")
		if !isHeader {
			continue
		}
		if !httpguts.ValidHeaderFieldName(header) || !httpguts.ValidHeaderFieldValue(value) {
			return Proxy{}, fmt.Errorf("%s is not a valid HTTP header; it must hold one line", filepath.Join(folder, file))
		}
		proxy.Header[header] = value
	}
	if hosts, ok := files["hosts"]; ok {
		proxy.Hosts = append([]string{}, strings.Fields(strings.ReplaceAll(hosts, ",", " "))...)
	}
	return proxy, nil
}

// Allows reports whether the credentials may go to the proxy at host:port.
func (p Proxy) Allows(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	for _, allowed := range p.Hosts {
		if strings.EqualFold(allowed, address) || strings.EqualFold(allowed, host) {
			return true
		}
	}
	return p.Hosts == nil
}

// readFolder returns each file's value, which is its text without the final newline.
func readFolder(folder string) (map[string]string, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	for _, entry := range entries {
		// A mounted Kubernetes Secret keeps its bookkeeping under dot names.
		if entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		text, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if err != nil {
			// Not wrapped: a dangling link must not pass for an absent folder.
			return nil, errors.New(err.Error())
		}
		files[entry.Name()] = strings.TrimSuffix(strings.TrimSuffix(string(text), "\n"), "\r")
	}
	return files, nil
}

/* The DTLS-SRTP end of a small device, on Mbed TLS 2.28 with its default settings.
 *
 * usage: mbedtls_device client|server|cookie PEM_FILE SOCKET
 *
 * SOCKET is the number of a connected datagram socket; the test does the ICE. "cookie" is a server
 * that sends a HelloVerifyRequest. The program prints the peer's fingerprint, the SRTP keys and the
 * first record of data, all in hex. It sends close_notify when it gets SIGUSR1.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mbedtls/ctr_drbg.h>
#include <mbedtls/entropy.h>
#include <mbedtls/error.h>
#include <mbedtls/net_sockets.h>
#include <mbedtls/sha256.h>
#include <mbedtls/ssl.h>
#include <mbedtls/ssl_cookie.h>
#include <mbedtls/timing.h>

static unsigned char srtp_keys[60];
static volatile sig_atomic_t hanging_up;

static void hang_up(int number) { hanging_up = number; }

static void check(int result) {
  char text[200];
  if (result < 0) {
    mbedtls_strerror(result, text, sizeof text);
    printf("failed %s\n", text);
    exit(1);
  }
}

static void report(const char *name, const unsigned char *data, size_t size) {
  printf("%s ", name);
  for (size_t n = 0; n < size; n++) printf("%02x", data[n]);
  printf("\n");
  fflush(stdout);
}

static int export_keys(void *unused, const unsigned char *master, const unsigned char *block,
                       size_t mac_size, size_t key_size, size_t iv_size,
                       const unsigned char client_random[32], const unsigned char server_random[32],
                       mbedtls_tls_prf_types prf) {
  unsigned char seed[64];
  memcpy(seed, client_random, 32);
  memcpy(seed + 32, server_random, 32);
  return mbedtls_ssl_tls_prf(prf, master, 48, "EXTRACTOR-dtls_srtp", seed, sizeof seed, srtp_keys,
                             sizeof srtp_keys);
}

/* WebRTC trusts a certificate for its fingerprint, which the test compares. */
static int trust(void *unused, mbedtls_x509_crt *certificate, int depth, uint32_t *flags) {
  return *flags = 0;
}

int main(int count, char **arguments) {
  static const mbedtls_ssl_srtp_profile profiles[] = {MBEDTLS_TLS_SRTP_AES128_CM_HMAC_SHA1_80,
                                                      MBEDTLS_TLS_SRTP_UNSET};
  const char *role = arguments[1], *pem = arguments[2];
  int is_client = !strcmp(role, "client"), result;
  mbedtls_net_context socket = {atoi(arguments[3])};
  mbedtls_entropy_context entropy;
  mbedtls_ctr_drbg_context random;
  mbedtls_x509_crt certificate;
  mbedtls_pk_context key;
  mbedtls_ssl_cookie_ctx cookies;
  mbedtls_ssl_config config;
  mbedtls_ssl_context ssl;
  mbedtls_timing_delay_context timer;
  unsigned char buffer[2048];

  signal(SIGUSR1, hang_up);
  mbedtls_entropy_init(&entropy);
  mbedtls_ctr_drbg_init(&random);
  check(mbedtls_ctr_drbg_seed(&random, mbedtls_entropy_func, &entropy, NULL, 0));
  mbedtls_x509_crt_init(&certificate);
  check(mbedtls_x509_crt_parse_file(&certificate, pem));
  mbedtls_pk_init(&key);
  check(mbedtls_pk_parse_keyfile(&key, pem, NULL));

  mbedtls_ssl_config_init(&config);
  check(mbedtls_ssl_config_defaults(&config, is_client ? MBEDTLS_SSL_IS_CLIENT : MBEDTLS_SSL_IS_SERVER,
                                    MBEDTLS_SSL_TRANSPORT_DATAGRAM, MBEDTLS_SSL_PRESET_DEFAULT));
  mbedtls_ssl_conf_rng(&config, mbedtls_ctr_drbg_random, &random);
  check(mbedtls_ssl_conf_own_cert(&config, &certificate, &key));
  mbedtls_ssl_conf_authmode(&config, MBEDTLS_SSL_VERIFY_OPTIONAL);
  mbedtls_ssl_conf_verify(&config, trust, NULL);
  check(mbedtls_ssl_conf_dtls_srtp_protection_profiles(&config, profiles));
  mbedtls_ssl_conf_export_keys_ext_cb(&config, export_keys, NULL);
  mbedtls_ssl_conf_read_timeout(&config, 100);
  mbedtls_ssl_conf_dtls_cookies(&config, NULL, NULL, NULL);
  if (!strcmp(role, "cookie")) {
    mbedtls_ssl_cookie_init(&cookies);
    check(mbedtls_ssl_cookie_setup(&cookies, mbedtls_ctr_drbg_random, &random));
    mbedtls_ssl_conf_dtls_cookies(&config, mbedtls_ssl_cookie_write, mbedtls_ssl_cookie_check,
                                  &cookies);
  }

  mbedtls_ssl_init(&ssl);
  check(mbedtls_ssl_setup(&ssl, &config));
  mbedtls_ssl_set_bio(&ssl, &socket, mbedtls_net_send, NULL, mbedtls_net_recv_timeout);
  mbedtls_ssl_set_timer_cb(&ssl, &timer, mbedtls_timing_set_delay, mbedtls_timing_get_delay);
  mbedtls_ssl_set_mtu(&ssl, 1200);
  do {
    check(mbedtls_ssl_session_reset(&ssl));
    if (!is_client) check(mbedtls_ssl_set_client_transport_id(&ssl, (unsigned char *)"peer", 4));
    do result = mbedtls_ssl_handshake(&ssl);
    while (result == MBEDTLS_ERR_SSL_WANT_READ);
  } while (result == MBEDTLS_ERR_SSL_HELLO_VERIFY_REQUIRED);
  check(result);

  const mbedtls_x509_crt *peer = mbedtls_ssl_get_peer_cert(&ssl);
  check(peer ? mbedtls_sha256_ret(peer->raw.p, peer->raw.len, buffer, 0)
             : MBEDTLS_ERR_SSL_NO_CLIENT_CERTIFICATE);
  report("fingerprint", buffer, 32);
  report("keys", srtp_keys, sizeof srtp_keys);

  for (int records = 0; !hanging_up;) {
    result = mbedtls_ssl_read(&ssl, buffer, sizeof buffer);
    if (result > 0 && !records++) report("data", buffer, result);
    if (result != MBEDTLS_ERR_SSL_TIMEOUT && result != MBEDTLS_ERR_SSL_WANT_READ) check(result);
  }
  check(mbedtls_ssl_close_notify(&ssl));
  return 0;
}

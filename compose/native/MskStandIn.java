import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Takes any token that has the form of Amazon MSK's. It checks no signature. */
public class MskStandIn implements AuthenticateCallbackHandler {
    private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    @Override
    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback validation) {
                String url = new String(Base64.getUrlDecoder().decode(validation.tokenValue()), StandardCharsets.UTF_8);
                long now = System.currentTimeMillis();
                if (url.contains("Action=kafka-cluster%3AConnect") && url.contains("X-Amz-Signature=")) {
                    validation.token(new Token(validation.tokenValue(), Set.of(), now + 900_000, "kafka", now));
                } else {
                    validation.error("invalid_token", null, null);
                }
            }
        }
    }

    @Override
    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

    @Override
    public void close() {}
}

"""Made-up secrets, and the forms in which they turn up. They are built here so that no scanner takes them for real."""

import base64
import random
import string


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def _base64(text):
    return base64.b64encode(text.encode()).decode()


KEY_LINES = [noise(64 * 25)[start : start + 64] for start in range(0, 64 * 25, 64)] + ["Zm9vYg=="]
BEGIN, END = (f"-----{word} RSA PRIVATE " + "KEY-----" for word in ("BEGIN", "END"))
TOKENS = [
    "AK" + "IA" + noise(16, string.ascii_uppercase + "234567"),
    "AI" + "za" + noise(35),
    "gh" + "p_" + noise(36),
    "gh" + "s_" + noise(36),
    "github" + "_pat_" + noise(22) + "_" + noise(59),
    "gl" + "pat-" + noise(20),
    "xo" + "xb-" + noise(12, string.digits) + "-" + noise(24),
    "sk" + "_live_" + noise(24),
    "hv" + "s." + noise(90),
    "s" + "." + noise(24),
    "np" + "m_" + noise(36),
    ".".join([_base64('{"alg":"HS256"}'), _base64('{"sub":"canary"}').rstrip("="), noise(43)]),
    "\n".join([BEGIN, *KEY_LINES, END]),
]
# Each is tried with every value of `VALUES` in place of the §.
FORMS = [
    "password=§",
    "login failed: user=app password=§ host=db",
    'level=info msg="connecting" api_key="§" n=1',
    'password = "§"',
    "[database]\npassword = §\nhost = db",
    "db:\n  api_key: §\n  host: db",
    "token: §",
    "client_secret: '§'",
    "private_key: |\n  §\nhost: db",
    "password = <<EOF\n§\nEOF\n",
    'secret_key = """§"""',
    "spring.datasource.password=§",
    "export AWS_SECRET_ACCESS_KEY=§",
    "MYSQLPWD=§",
    "STRIPE_KEY=§",
    "PGPASSWORD=§ psql -h db",
    '{"password":"§","user":"app"}',
    '{"auths": {"registry": {"auth": "§"}}}',
    '{"name":"password","value":"§"}',
    '{"value": "§", "name": "DB_PASSWORD"}',
    "- name: DB_PASSWORD\n  value: §\n",
    "{'user': 'app', 'password': '§'}",
    "Settings(password='§', port=1)",
    "[('X-Api-Key', '§')]",
    "os.environ['API_TOKEN'] = '§'",
    ':password => "§"',
    'Config { password: Some("§") }',
    "{User:app Password:§ Port:1}",
    "map[X-Vault-Token:[§]]",
    "<password>§</password>",
    '<add key="ApiKey" value="§"/>',
    "<name>db.password</name>\n<value>§</value>",
    '<entry key="password">§</entry>',
    "Server=db;User Id=app;Password=§;Encrypt=true",
    "jdbc:sqlserver://db;user=app;password=§",
    "user=app&password=§&next=1",
    "next=user%3Dapp%26password%3D§",
    "kubectl set env app --password § --record",
    "java -Ddb.password=§ -jar app.jar",
    "keytool -storepass § -list",
    "['app', '--token', '§']",
    "args:\n- --api-key\n- §\n",
    "+ mysql -u app -p§ shop",
    "redis-cli -h cache -a § ping",
    "curl -sS -u app:§ http://api/",
    "docker login -u app -p § registry",
    "requirepass §",
    "API key: §",
    "Unseal Key 1: §",
    "password -> §",
    "password={x}§",
    "password=[x]§",
    "ALTER USER app WITH PASSWORD '§';",
    "CREATE USER app IDENTIFIED BY '§';",
    "Authorization: Bearer §",
    "curl -H 'Authorization: token §' http://api/",
    "refused Bearer § at the door",
    "> X-Api-Key: §\r\n",
    "Cookie: theme=dark; session=§",
    "could not log in with password: § (attempt 2)",
    "\x1b[36mpassword\x1b[0m=§ \x1b[36muser\x1b[0m=app",
    "traefik.http.middlewares.a.digestauth.users=app:realm:§",
]
VALUES = ["marlinfish", "Tr0ub4dor-3", noise(32), "c4n/+@ry!x=="]
URLS = [
    "https://hooks.sl" + "ack.com/services/T0000/B0000/§",
    "https://endpoint1.collection.sumologic.com/receiver/v1/http/§",
    "https://discord.com/api/webhooks/1234/§",
    "https://hooks.example.com/in/§",
]

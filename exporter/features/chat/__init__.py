"""The relay from Alertmanager to DingTalk, Feishu and WeCom chat bots. It never uses Redis."""
